"""What `hotserve publish` loads before it uploads."""

import os
import shutil

from tests.monitor.helpers import names
from tests.support.program import PROJECT, run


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
