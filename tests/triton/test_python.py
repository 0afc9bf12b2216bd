"""What a Python model is given, and what becomes of its answers."""

import json
import sys
import tarfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpcclient

from tests.support.python_models import (
    BATCHES,
    TENSORS,
    Caller,
    add_version,
    failure,
    parameter,
    source,
    write_models,
)
from tests.support.server import wait_until
from tests.support.triton import TritonServer

# Each word names a method.
CASES = source("""
    def initialize(self, args):
        self.args = args

    def execute(self, requests):
        return getattr(self, word(requests[0]))(requests[0])

    def arguments(self, request):
        return [say({**self.args, "model_dir": pb.get_model_dir(), "cwd": os.getcwd()})]

    def imports(self, request):
        import beside
        import c_python_backend_utils as native
        from . import beside as relative
        assert native.Tensor is pb.Tensor
        return [say([beside.WORD, relative.WORD])]

    def monitor(self, request):
        import monitor
        return [say(monitor.WORD)]

    def misparse(self, request):
        json.loads("{")

    def request(self, request):
        tensor = request.inputs()[0]
        return [say([
            request.request_id(), request.correlation_id(), request.flags(), request.timeout(),
            json.loads(request.parameters()), sorted(request.requested_output_names()),
            request.is_cancelled(), tensor.name(), tensor.shape(), tensor.is_cpu(),
            str(tensor.as_numpy().dtype), pb.get_input_tensor_by_name(request, "absent"),
        ])]

    def helpers(self, request):
        packed = pb.serialize_byte_tensor(np.array([b"a\\0", "\\u4e2d", 3], object))
        config = json.loads(self.args["model_config"])
        return [say([
            packed.hex(), [each.hex() for each in pb.deserialize_bytes_tensor(packed)],
            pb.triton_string_to_numpy("TYPE_FP16").__name__, pb.triton_to_numpy_type(9).__name__,
            pb.numpy_to_triton_type(np.float32), pb.get_output_config_by_name(config, "OUT"),
            pb.get_input_config_by_name(config, "absent"),
            pb.using_decoupled_model_transaction_policy(config),
        ])]

    def unchecked(self, request):
        columns = np.arange(6, dtype=np.int16).reshape(2, 3).T
        return [say("", pb.Tensor("EXTRA", columns), pb.Tensor("UNDECLARED", columns))]

    def dlpack(self, request):
        tensor = pb.Tensor("A", np.arange(3, dtype=np.float32))
        by_capsule = pb.Tensor.from_dlpack("B", tensor.to_dlpack())
        by_object = pb.Tensor.from_dlpack("EXTRA", by_capsule)
        np.from_dlpack(tensor).sum()
        tensor.as_numpy()[0] = 7
        return [say(list(map(int, tensor.__dlpack_device__())), by_object)]

    def by_sender(self, request):
        request.get_response_sender().send(say("sent"), FINAL)

    def later(self, request):
        threading.Timer(0.01, request.get_response_sender().send, (say("later"), FINAL)).start()

    def refuse(self, request):
        code = getattr(pb.TritonError, json.loads(request.parameters())["code"])
        return [pb.InferenceResponse(error=pb.TritonError("not today", code))]

    def throw(self, request):
        raise ValueError("no good")

    def too_many(self, request):
        return [say(1), say(2)]

    def no_list(self, request):
        return say(1)

    def no_response(self, request):
        return ["text"]

    def reschedule(self, request):
        request.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
        return [None]

    def forget(self, request):
        return None

    def leave(self, request):
        sys.exit(3)

    def with_parameters(self, request):
        return [say("", parameters={"n": 3, "yes": True, "text": "\\u4e2d"})]

    def log(self, request):
        pb.Logger.log_verbose("hidden detail")
        pb.Logger.log_warn("100% sure\\nof it")
        return [say("")]

    def count(self, request):
        family = pb.MetricFamily(name="words_total", description="Words", kind=pb.MetricFamily.COUNTER)
        counter = family.Metric(labels={"language": "zh"})
        counter.increment(2)
        sizes = pb.MetricFamily("word_size", "Sizes", pb.MetricFamily.HISTOGRAM).Metric(buckets=[1, 2.5])
        sizes.observe(2)
        try:
            counter.increment(-1)
        except pb.TritonModelException:
            return [say(counter.value())]

    def children(self, request):
        import multiprocessing, subprocess
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply_async(time.sleep, (600,))
        child = subprocess.Popen(["sleep", "600"])
        child.terminate()
        return [say(child.wait())]

    def await_cancellation(self, request):
        print("waiting to be cancelled")
        while not request.is_cancelled():
            time.sleep(0.005)
        print("saw the cancellation")
        return [pb.InferenceResponse(error=pb.TritonError("cancelled", pb.TritonError.CANCELLED))]
""")
PICKY = source("""
    async def execute(self, requests):
        await asyncio.sleep(0)
        words = [word(request) for request in requests]
        for request in requests:
            value(request, "IN")[...] = b"spoilt"
        if "bad" in words:
            raise ValueError("a bad word")
        return [say([each, len(requests)]) for each in words]
""")
COMPLETED = source("""
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "IN", "data_type": "TYPE_STRING", "dims": [1]})
        config.add_input({"name": "MAYBE", "data_type": "TYPE_FP32", "dims": [-1], "optional": True})
        config.add_output({"name": "OUT", "data_type": "TYPE_STRING", "dims": [1]})
        config.set_max_batch_size(4)
        config.set_dynamic_batching()
        return config

    def initialize(self, args):
        self.config = json.loads(args["model_config"])

    def execute(self, requests):
        return [say(self.config) for _ in requests]
""")
MODELS = {
    "cases": (
        TENSORS + 'output { name: "EXTRA" data_type: TYPE_FP32 dims: 3 }\n' + parameter("greeting", "你好"),
        CASES,
        {"beside.py": "WORD = 'found'", "monitor.py": "WORD = 'its own'"},
    ),
    "picky": (TENSORS + BATCHES, PICKY),
    "completed": ("", COMPLETED),
}
_WITH_PACKAGE = source("def execute(self, requests): return [say(own_package.WORD)]", "import own_package")
_READY_BY_FILE = source("""
    async def is_ready(self):
        return not os.path.exists("not-ready")

    def execute(self, requests):
        return [say("still here")]
""")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("python")
    packages = home / f"env/lib/python3.{sys.version_info.minor}/site-packages"
    packages.mkdir(parents=True)
    (packages / "own_package.py").write_text("WORD = 'packed'")
    (packages / "google/protobuf").mkdir(parents=True)
    (packages / "google/protobuf/__init__.py").write_text("raise ImportError('too old for the server')")
    packed = parameter("EXECUTION_ENV_PATH", "$$TRITON_MODEL_DIRECTORY/env.tar.gz")
    more = {
        "repeatable": (TENSORS + BATCHES + parameter("hotserve_rerun", "always"), PICKY),
        "packed": (TENSORS + packed, _WITH_PACKAGE),
        "moody": (TENSORS, _READY_BY_FILE),
    }
    repository = write_models(home / "模型 repository", MODELS | more)
    with tarfile.open(repository / "packed/env.tar.gz", "w:gz") as archive:
        archive.add(home / "env/lib", "lib")
    with TritonServer(repository, home, "--model-control-mode=explicit", "--load-model=*") as server:
        server.wait_until_started()
        server.home, server.repository = home, repository
        yield server


@pytest.fixture
def caller(server):
    return Caller(server.grpc_port)


def test_initialize_is_told_about_its_model(server, caller):
    args = caller.ask("cases", "arguments")
    config = json.loads(args.pop("model_config"))
    assert (config["input"][0]["dims"], config["parameters"]) == ([1], {"greeting": {"string_value": "你好"}})
    assert args.pop("model_dir") == args.pop("model_repository") + "/1"
    assert args == {
        "model_name": "cases",
        "model_version": "1",
        "model_instance_kind": "CPU",
        "model_instance_name": "cases_0",
        "model_instance_device_id": "0",
        "cwd": str(server.home),
    }


def test_modules_beside_the_model_and_in_its_packed_environment_are_found(caller):
    assert (caller.ask("cases", "imports"), caller.ask("packed")) == (["found", "found"], "packed")


def test_the_servers_packages_do_not_hide_a_models_module(caller):
    assert caller.ask("cases", "monitor") == "its own"


def test_a_client_is_shown_no_path_but_the_models(server, caller):
    _, message = failure(caller.ask("cases", "misparse"))
    assert f"{server.repository}/cases/1/model.py" in message and "decoder.py" not in message
    server.expect("json/decoder.py")


def test_a_request_shows_what_the_client_sent(caller):
    tensor = [False, "IN", [1, 1], True, "object", None]
    assert caller.ask("cases", "request") == ["", 0, 0, 0, {}, ["EXTRA", "OUT"], *tensor]
    options = {"request_id": "r", "sequence_id": "s", "sequence_end": True, "timeout": 5_000_000}
    wanted = [grpcclient.InferRequestedOutput("OUT")]
    answer = caller.ask("cases", "request", parameters={"k": "中", "n": 2}, outputs=wanted, **options)
    assert answer == ["r", "s", 2, 5_000_000, {"k": "中", "n": 2}, ["OUT"], *tensor]


def test_the_helper_functions(caller):
    packed, strings, *types, output, absent, decoupled = caller.ask("cases", "helpers")
    assert (packed, strings) == ("02000000610003000000e4b8ad0100000033", ["6100", "e4b8ad", "33"])
    assert (types, output["data_type"], absent, decoupled) == (
        ["float16", "int64", 11],
        "TYPE_STRING",
        None,
        False,
    )


def test_outputs_go_out_unchecked_and_undeclared_ones_are_dropped(caller):
    result = caller.infer("cases", "unchecked")
    assert {output.name for output in result.get_response().outputs} == {"OUT", "EXTRA"}
    extra = result.as_numpy("EXTRA")
    assert (extra.dtype, extra.tolist()) == (np.int16, [[0, 3], [1, 4], [2, 5]])


def test_dlpack_shares_memory(caller):
    assert caller.infer("cases", "dlpack").as_numpy("EXTRA").tolist() == [7, 1, 2]


def test_a_response_may_go_through_the_sender_and_carry_parameters(caller):
    assert [caller.ask("cases", word) for word in ("by_sender", "later")] == ["sent", "later"]
    given = caller.infer("cases", "with_parameters").get_response().parameters
    assert (given["n"].int64_param, given["yes"].bool_param, given["text"].string_param) == (3, True, "中")


@pytest.mark.parametrize(
    ("code", "status"),
    [("INVALID_ARG", "INVALID_ARGUMENT"), ("UNSUPPORTED", "UNIMPLEMENTED")]
    + [(code, code) for code in ("UNKNOWN", "INTERNAL", "NOT_FOUND", "UNAVAILABLE", "ALREADY_EXISTS")],
)
def test_a_models_error_keeps_its_code(caller, code, status):
    assert failure(caller.ask("cases", "refuse", parameters={"code": code})) == (status, "not today")


@pytest.mark.parametrize(
    ("word", "reason"),
    [
        ("too_many", "2 InferenceResponse objects for 1 requests"),
        ("no_list", "must return a list"),
        ("no_response", "not str"),
        ("reschedule", "iterative_sequence"),
        ("forget", "without sending its final response"),
        ("leave", "SystemExit: 3"),
    ],
)
def test_a_models_mistake_is_named_and_it_serves_on(caller, word, reason):
    status, message = failure(caller.ask("cases", word))
    assert (status, reason in message) == ("INTERNAL", True), message
    assert caller.ask("cases", "by_sender") == "sent"


def test_an_exception_points_into_the_users_own_file(server, caller):
    line = CASES.splitlines().index('        raise ValueError("no good")') + 1
    _, message = failure(caller.ask("cases", "throw"))
    assert f"ValueError: no good\n\nAt:\n  {server.repository}/cases/1/model.py({line}): throw" in message
    assert "serving/" not in message


def test_one_bad_request_fails_its_batch_unless_the_model_may_run_twice(caller):
    assert caller.together("picky", *"abcd") == [[word, 4] for word in "abcd"]
    assert all("a bad word" in failure(each)[1] for each in caller.together("picky", "a", "bad", "c", "d"))
    bad, *good = caller.together("repeatable", "bad", "b", "c", "d")
    assert ("a bad word" in failure(bad)[1], good) == (True, [["b", 1], ["c", 1], ["d", 1]])


def test_a_model_may_write_its_own_config(caller):
    config = caller.ask("completed")
    assert (config["max_batch_size"], "dynamic_batching" in config) == (4, True)
    assert [(each["name"], each["optional"]) for each in config["input"]] == [("IN", False), ("MAYBE", True)]


def test_the_logger_writes_to_the_servers_log(server, caller):
    caller.ask("cases", "log")
    server.expect("WARNING .* cases: 100% sure$")
    server.expect("^    of it$")
    assert "hidden detail" not in server.log


def test_a_models_own_metrics_are_served(server, caller):
    assert [caller.ask("cases", "count") for _ in range(2)] == [2, 4]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = direct.open(f"http://127.0.0.1:{server.metrics_port}/metrics").read().decode()
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if line.startswith("word"))
    assert {name: float(number) for name, number in samples.items()} == {
        'words_total{language="zh"}': 4,
        **{"word_size_count": 2, "word_size_sum": 4},
        **{f'word_size_bucket{{le="{bound}"}}': count for bound, count in {1: 0, 2.5: 2, "+Inf": 2}.items()},
    }


def test_a_model_can_end_the_processes_that_it_starts(caller):
    assert caller.ask("cases", "children") == -15


def test_a_running_request_learns_of_its_cancellation(server, caller):
    outcome = caller.start("cases", "await_cancellation")
    server.expect("waiting to be cancelled")
    outcome.cancel()
    server.expect("saw the cancellation")


def test_is_ready_decides_readiness_and_holds_back_a_new_version_but_no_request(server, caller):
    assert caller.client.is_model_ready("moody")
    (server.home / "not-ready").touch()
    wait_until(lambda: not caller.client.is_model_ready("moody"))
    assert (caller.ask("moody"), caller.client.is_model_ready("cases")) == ("still here", True)
    add_version(server.repository / "moody", 2, _READY_BY_FILE)
    with ThreadPoolExecutor(1) as pool:
        server.expect("is_ready returned False")
        loading = pool.submit(caller.client.load_model, "moody")
        server.expect("is_ready returned False")
        assert caller.infer("moody").get_response().model_version == "1"
        (server.home / "not-ready").unlink()
        loading.result()
    assert caller.infer("moody").get_response().model_version == "2"
    assert caller.client.is_model_ready("moody")
