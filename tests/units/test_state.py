"""The state folder: snapshots, and the file that outlives a server."""

import shutil
from pathlib import Path

import pytest

from serving.channel.control import Plan
from serving.core.errors import EnvironmentFault, StartupError
from serving.core.options import Setup
from serving.dialects.paddle import layout
from serving.supervisor.memory import Memory
from serving.supervisor.store import VersionStore
from tests.support.models import write_linear


@pytest.fixture
def store(tmp_path):
    return VersionStore(tmp_path / "versions", layout)


def test_a_snapshot_is_a_copy_named_by_the_models_own_files(store, tmp_path):
    folder = write_linear(tmp_path / "model", 1)
    first = store.snapshot(folder)
    for litter in ("fluid_time_file", "._fc_0.b_0", "server.log"):
        (folder / litter).write_text("litter")
    assert store.snapshot(folder) == first
    assert store.snapshot(write_linear(tmp_path / "elsewhere", 1)) == first
    assert store.snapshot(write_linear(folder, 2)).digest != first.digest
    assert store.reopen(first.digest) == first


def test_a_version_keeps_its_name_in_every_release(store, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/model.onnx").write_bytes(b"content")
    assert store.snapshot(tmp_path / "model").digest == "c95b7da309e54a8f"


@pytest.mark.parametrize("rewrites", [1, 100])
def test_files_that_change_during_the_copy_are_never_mixed(store, tmp_path, monkeypatch, rewrites):
    folder = write_linear(tmp_path / "model", 1)
    whole = store.snapshot(write_linear(tmp_path / "second", 2))
    remaining = iter(range(rewrites))
    copy = shutil.copyfile

    def copy_while_publishing(source, target, **options):
        copied = copy(source, target, **options)
        if Path(source) == folder / "fc_0.b_0" and next(remaining, None) is not None:
            copy(tmp_path / "second/fc_0.b_0", folder / "draft")
            (folder / "draft").replace(source)
        return copied

    monkeypatch.setattr(shutil, "copyfile", copy_while_publishing)
    if rewrites == 1:
        assert store.snapshot(folder) == whole
    else:
        with pytest.raises(EnvironmentFault, match="keep changing"):
            store.snapshot(folder)
    assert [entry.name for entry in (tmp_path / "versions").iterdir()] == [whole.digest]


def test_verdicts_hold_only_for_the_same_machine_and_options(tmp_path):
    plan = Plan(Setup("torch", "fp16", ("fused",)), 32, 2, settled=True)
    memory = Memory(tmp_path / "state.json", ["H100"])
    memory.set_plan("abc", "options", plan)
    memory.set_fault("def", "options", "cut short")
    again, moved = Memory(tmp_path / "state.json", ["H100"]), Memory(tmp_path / "state.json", ["T4"])
    assert (again.plan("abc", "options"), again.fault("def", "options")) == (plan, "cut short")
    assert again.plan("abc", "other options") is moved.plan("abc", "options") is None


def test_format_1_opens_and_a_later_one_is_refused(tmp_path):
    path = tmp_path / "state.json"
    path.write_text(
        """{"format": 1, "last_good": {"('ocr', '/models/ocr')": "abc"}, "faults": {}, "plans": {}}"""
    )
    assert Memory(path, []).last_good("ocr", "/models/ocr") == "abc"
    path.write_text('{"format": 2, "last_good": []}')
    with pytest.raises(StartupError, match="format 2"):
        Memory(path, [])
