"""From a model's folder to its declaration and signature, without a server."""

import os
import re

import numpy as np
import pytest

from serving.core.errors import ContentFault, InvalidRequest
from serving.core.request import Request
from serving.core.spec import ModelSpec, TensorSpec
from serving.core.tensor import NamedTensor, Tensor
from serving.dialects.triton.config import Options, config_of
from serving.dialects.triton.declaring import declare, declare_config
from serving.dialects.triton.details import read_details
from serving.dialects.triton.instances import slots_of
from serving.dialects.triton.layout import VersionLayout
from serving.dialects.triton.signature import signature
from serving.dialects.triton.warmups import warmups
from serving.dialects.triton.wire.classification import classify
from serving.supervisor.store import VersionStore
from tests.support.triton import write_model

TENSORS = """
    max_batch_size: 4
    input [{ name: "a" data_type: TYPE_FP32 dims: [-1, 4] reshape { shape: [-1, 2, 2] } },
           { name: "b" data_type: TYPE_STRING dims: 1 optional: true }]
    output { name: "y" data_type: TYPE_FP32 dims: 1 reshape { shape: [] } }
"""
GRAPH = ModelSpec((TensorSpec("x", "float32", (-1, 2)),), (TensorSpec("y", "int64", (-1,)),))
FIXED = ModelSpec((TensorSpec("x", "float32", (1, 2)),), (TensorSpec("y", "int64", (1,)),))


@pytest.fixture
def describe(repository):
    def described(config, graph="model.py", files=None, **options):
        folder = write_model(repository, "m", config, {f"1/{graph}": "", **(files or {})})
        return VersionLayout("m", Options(**options)).describe(folder)

    return described


def declared(files):
    return declare_config(files, config_of(files))


def request(outputs=(), coerce=False, **arrays):
    inputs = [NamedTensor(name, "", Tensor(array)) for name, array in arrays.items()]
    return Request("m", inputs, outputs, coerce=coerce)


def floats(*shape):
    return np.zeros(shape, np.float32)


def test_a_snapshot_holds_one_version_and_what_lies_beside_it(describe, repository):
    litter = ("2/__pycache__/m.pyc", ".DS_Store", "2/._model.py", "_tmp/part", "fluid_time_file")
    folder = write_model(repository, "m", None, dict.fromkeys(("2/model.py", "词/表", "03/a", *litter), ""))
    (folder / "2/up").symlink_to("..")
    (folder / "2/linked").symlink_to("../词")
    (folder / "dangling").symlink_to("nowhere")
    os.mkfifo(folder / "pipe")
    (folder / "2/logs").mkdir()
    files = describe("")
    assert (files.label, files.graph, files.hosted) == ("2", "2/model.py", True)
    assert set(files.members) == {"config.pbtxt", "03/a", "词/表", "2/model.py", "2/linked/表", "2/logs/"}
    version = VersionStore(repository.parent / "store", VersionLayout("m", Options())).snapshot(folder)
    assert (version.folder / "2/logs").is_dir() and not (version.folder / "1").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_config_is_read_as_windows_saves_it(describe, encoding):
    files = describe(None, files={"config.pbtxt": "# 模型\r\nmax_batch_size: 7\r\n".encode(encoding)})
    assert config_of(files).max_batch_size == 7


@pytest.mark.parametrize(("encoding", "sent"), [("utf-8-sig", "utf-8"), ("utf-16", "utf-8"), ("gbk", "gbk")])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_labels_reach_the_client_unspoilt(describe, encoding, sent, newline):
    config = f'# 模型{newline}output {{ name: "y" data_type: TYPE_FP32 dims: 3 label_filename: "names" }}'
    files = describe(config, files={"names": newline.join(["狗", "", "sea lion"]).encode(encoding)})
    labels = read_details(declared(files).details).labels["y"]
    best = classify("y", np.int32([9, 8, 7]), 3, labels, is_batched=False)
    assert best.tolist() == ["9:0:狗".encode(sent), b"8:1", b"7:2:sea lion"]


def test_a_named_config_is_preferred(describe):
    files = describe("max_batch_size: 1", files={"configs/big.pbtxt": "max_batch_size: 9"}, config_name="big")
    assert config_of(files).max_batch_size == 9


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('name: "other"', "names it 'other', but its folder is 'm'"),
        ("max_batchsize: 1", 'no field named "max_batchsize"'),
        ('backend: "onnxruntime"', "version 1 has no model.onnx"),
        ('backend: "python" default_model_filename: "../../m/1/model.py"', "version 1 has no"),
        ('output { name: "y" label_filename: "../m/config.pbtxt" }', "not in the model's folder"),
        ('input { name: "x" dims: 1 }', "input 'x' needs a data_type"),
        ('input { name: "x" data_type: TYPE_BOOL dims: 0 }', "must be at least 1"),
        ('input { name: "x" data_type: TYPE_BOOL dims: 4 reshape { shape: 3 } }', "cannot be reshaped"),
        ('input [{ name: "x" }, { name: "x" }]', "listed twice"),
        ("max_batch_size: 2 dynamic_batching { preferred_batch_size: 3 }", "from 1 to max_batch_size"),
        ("dynamic_batching { priority_levels: 2 }", "default_priority_level"),
        ("instance_group { kind: KIND_GPU }", "no GPUs are available; --device cpu"),
        ("instance_group { count: 100000 }", "more than 256 instances"),
        ('model_repository_agents { agents { name: "checksum" } }', "served unchecked"),
        ('parameters { key: "hotserve_rerun" value { string_value: "yes" } }', "never, vetting, always"),
    ],
)
def test_a_wrong_config_says_what_is_wrong(describe, config, words):
    with pytest.raises(ContentFault, match=re.escape(words)):
        declared(describe(config))


def test_what_is_not_honoured_is_named(describe):
    config = """optimization { cuda { graphs: true } } response_cache { enable: true }
        instance_group { rate_limiter { priority: 1 } } parameters { key: "execution_mode" }"""
    assert declare(describe(config, "model.onnx"), GRAPH).notes == (
        "not honoured in its config: optimization.cuda, instance_group.rate_limiter, "
        "the parameter execution_mode",
        "response_cache is not honoured without --cache-config local,size=BYTES",
    )
    ordered = TENSORS + 'backend: "python" dynamic_batching { preserve_ordering: true }'
    assert declared(describe(ordered)).notes == ()
    (note,) = declared(describe(ordered + " model_transaction_policy { decoupled: true }")).notes
    assert "preserve_ordering" in note


@pytest.mark.parametrize(
    ("config", "graph", "batch", "shapes"),
    [
        (None, GRAPH, 4, [(-1, 2), (-1, 1)]),
        ("max_batch_size: 9", GRAPH, 9, [(-1, 2), (-1, 1)]),
        ('input { name: "x" dims: [-1, 2] }', GRAPH, 0, [(-1, 2), (-1,)]),
        (None, FIXED, 0, [(1, 2), (1,)]),
    ],
)
def test_auto_complete_reads_the_graph(describe, config, graph, batch, shapes):
    declaration = declare(describe(config, "model.onnx"), graph)
    completed = read_details(declaration.details).config
    assert (completed.max_batch_size, completed.HasField("dynamic_batching")) == (batch, batch > 0)
    assert [own.shape for own in declaration.spec.inputs + declaration.spec.outputs] == shapes
    assert (completed.platform, completed.instance_group[0].count) == ("onnxruntime_onnx", 2)


@pytest.mark.parametrize(
    ("config", "graph", "words"),
    [
        ('input { name: "z" }', GRAPH, "lists the input 'z', but the model's inputs are 'x'"),
        ('input { name: "x" data_type: TYPE_FP16 }', GRAPH, "TYPE_FP16 in the config, but TYPE_FP32"),
        ('input { name: "x" dims: 3 }', GRAPH, "[-1, 2] in the model, but [-1, 3] in the config"),
        ("max_batch_size: 2", FIXED, "first axis of input 'x' is fixed at 1"),
    ],
)
def test_a_config_must_agree_with_the_graph(describe, config, graph, words):
    with pytest.raises(ContentFault, match=re.escape(words)):
        declare(describe(config, "model.onnx"), graph)


def test_instances_become_workers_or_lanes(describe):
    groups = "instance_group [{ count: 3 gpus: 1 }, { kind: KIND_CPU }]"
    assert [slot.gpu for slot in slots_of(describe(groups, gpus=(0, 1)))] == [1, 1, 1, None]
    assert [slot.gpu for slot in slots_of(describe(groups, cpu_only=True))] == [None] * 4
    assert [slot.gpu for slot in slots_of(describe("", gpus=(0, 1)))] == [0, 1]
    slots = slots_of(describe(groups, "model.onnx", gpus=(0, 1)))
    assert [(slot.gpu, slot.lanes) for slot in slots] == [(1, 3), (None, 2)]


def test_reshapes_go_both_ways(describe):
    own = signature(declared(describe(TENSORS)))
    assert own.bind(request(a=floats(2, 3, 4)))["a"].array.shape == (2, 3, 2, 2)
    assert own.bind(request(a=floats(3, 4), coerce=True))["a"].array.shape == (1, 3, 2, 2)
    (y,) = own.select({"y": Tensor(floats(2)), "undeclared": Tensor(floats(2))}, ())
    assert y.tensor.array.shape == (2, 1)
    assert own.select({}, ["y"]) == []


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (request(), "missing required input(s) ['a']"),
        (request(c=floats(1)), "unexpected inference input 'c' for model 'm'"),
        (request(a=np.zeros((1, 1, 4))), "data-type is 'FP64', but model 'm' expects 'FP32'"),
        (request(a=floats(1, 4)), "input 'a' for model 'm'. Expected [-1,-1,4], got [1,4]"),
        (request(a=floats(5, 1, 4)), "batch-size must be <= 4"),
        (request(a=floats(0, 1, 4)), "batch-size must be >= 1"),
        (request(a=floats(1, 1, 4), b=np.full((2, 1), b"", object)), "batch size does not match"),
        (request(["z"], a=floats(1, 1, 4)), "unexpected inference output 'z'"),
    ],
)
def test_a_bad_request_is_named(describe, given, words):
    own = signature(declared(describe(TENSORS)))
    own.bind(request(a=floats(1, 1, 4)))
    with pytest.raises(InvalidRequest, match=re.escape(words)):
        own.bind(given)


def test_warm_ups_are_built_from_the_models_own_files(describe, repository):
    def built(name):
        sample = f"""model_warmup {{ name: "w" batch_size: 2 count: 3
            inputs {{ key: "a" value {{ data_type: TYPE_FP32 dims: [1, 4] random_data: true }} }}
            inputs {{ key: "b" value {{ data_type: TYPE_STRING dims: 1 input_data_file: "{name}" }} }} }}"""
        files = describe(TENSORS + sample, files={"warmup/text": b"\2\0\0\0hi", "warmup/cut": b"\2"})
        return warmups(repository / "m", files, declared(files))

    requests = built("text")
    a, b = (given.tensor.array for given in requests[0].inputs)
    assert (len(requests), a.shape, b.tolist()) == (3, (2, 1, 4), [[b"hi"], [b"hi"]]) and a.any()
    for name, words in (("cut", "does not hold the 1 elements"), ("../../m/warmup/text", "is not in")):
        with pytest.raises(ContentFault, match=words):
            built(name)
