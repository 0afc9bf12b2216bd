"""What `hotserve publish` loads before it uploads."""

import os
import re
import shutil

import pytest

from serving.commands.check import check_release
from serving.core.errors import LoadError
from tests.graphs.ensembles import write_ensemble, write_step
from tests.monitor.helpers import names
from tests.releases.helpers import write_example
from tests.support.onnx_models import write_onnx_linear
from tests.support.program import PROJECT, run
from tests.support.torchserve import archive
from tests.support.triton import adder, write_onnx_model


def test_each_model_is_loaded_before_it_is_uploaded(tmp_path):
    model, store = shutil.copytree(PROJECT / "deploy_model", tmp_path / "trained"), tmp_path / "store"
    result = run("serving.cli", "publish", model, store)
    assert (result.returncode, "loads" in result.stdout) == (0, True), result.stderr
    before = (store / "fluid_time_file").read_text(), names(store)

    weights = max(model.rglob("*params*"), key=lambda path: path.stat().st_size)
    for name in ("det", "rec"):
        shutil.copytree(weights.parent, tmp_path / "chain" / name)
    os.truncate(tmp_path / "chain/rec" / weights.name, weights.stat().st_size - 4)
    result = run("serving.cli", "publish", tmp_path / "chain", store)
    assert (result.returncode, (store / "fluid_time_file").read_text(), names(store)) == (1, *before)
    assert result.stdout.startswith("det: version")
    assert "nothing was uploaded, since the check failed: rec: " in result.stderr
    assert weights.name in result.stderr


def test_a_triton_repository_is_checked_with_its_code_and_ensembles(tmp_path):
    models, store = tmp_path / "models", tmp_path / "store"
    write_onnx_model(models, "first", adder(1))
    write_step(models, "second", "return reply(x)")
    write_ensemble(models, "both", "first x=x > a", "second x=a > out")
    result = run("serving.cli", "publish", models, store)
    assert result.returncode == 0, result.stderr
    assert re.findall(r"(?m)^(\w+): version \w+ (fits|loads)", result.stdout) == [
        *[("both", "fits"), ("first", "loads"), ("second", "loads")]
    ]
    assert run("serving.cli", "publish", models / "first", store).returncode == 0

    (models / "second/1/model.py").write_text("import nothing_of_the_kind")
    result = run("serving.cli", "publish", models, store)
    assert (result.returncode, "No module named 'nothing_of_the_kind'" in result.stderr) == (1, True)


def test_a_model_archive_is_checked(tmp_path):
    good = archive(tmp_path / "archives", "probe")
    result = run("serving.cli", "publish", good, tmp_path / "store", "--remote_model_name", good.name)
    assert (result.returncode, "probe: version" in result.stdout) == (0, True), result.stderr
    (tmp_path / "bad.py").write_text("raise RuntimeError('no weights')")
    archive(tmp_path / "archives", "bad", tmp_path / "bad.py")
    result = run("serving.cli", "publish", tmp_path / "archives", tmp_path / "store")
    assert (result.returncode, "no weights" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("x", "expected", "more", "complaint"),
    [
        ([[0] * 13], [0.5], {}, r"has shape \[1, 1\], not \[1\]"),
        ([[0] * 13], [[0.6]], {"tolerance": 0.1}, "0.1 is allowed"),
        ([[0] * 12], [[0.5]], {}, "fails its example.*the model cannot run x"),
        ([[0], [0, 0]], [[0.5]], {}, "cannot be read"),
        ({"file": "../model.onnx"}, [[0.5]], {}, "no .npy file"),
        ([[0] * 13], [[0.5]], {"tolerence": 1}, "unknown field `tolerence`"),
    ],
)
def test_the_check_before_publishing_names_a_bad_example(tmp_path, x, expected, more, complaint):
    write_example(write_onnx_linear(tmp_path), "one.json", x, expected, **more)
    with pytest.raises(LoadError, match=complaint):
        list(check_release(tmp_path))
