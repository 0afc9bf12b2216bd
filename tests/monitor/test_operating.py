"""The report, `--once`, several models, the progress bar, and folders from before an upgrade."""

import hashlib
import json
import logging
import os
import pty
import subprocess
import sys
import termios
import time
from contextlib import suppress

import pytest

from monitor import cli, flags
from monitor.folder import ModelFolder
from monitor.follow import Follower
from monitor.remotes import open_remote
from monitor.report import read_report
from monitor.trust import Trust
from tests.monitor.helpers import announce, once, releases, tar, view, write
from tests.support.program import environment
from tests.support.remote import stall, status


def test_the_report_tells_the_story(monitor, follow, remote, target):
    first = read_report(target)
    assert (first.pid, first.state, first.error) == (monitor.process.pid, "up to date", None)
    assert (first.location, first.installed) == (f"{remote.url}/model.tar", releases(target)[0].name)

    announce(remote.root, b"broken")
    monitor.expect("update failed")
    remote.faults["fluid_time_file"] = status(500)
    monitor.expect("poll failed")
    monitor.process.terminate()
    monitor.wait()
    stopped = read_report(target)
    assert (stopped.state, "500" in stopped.error) == ("stopped", True)
    assert first.changed_at < stopped.changed_at <= stopped.reached_at < stopped.polled_at

    follow().expect("poll failed")
    again = read_report(target)
    assert (again.state, again.reached_at) == ("poll failed", stopped.reached_at)
    assert (again.installed, again.installed_at) == (first.installed, first.installed_at)


def test_a_report_that_cannot_be_written_or_read_harms_nobody(remote, tmp_path, target):
    write(target, {".hotserve/monitor.json": '{"format": 1, "pi', ".hotserve/monitor.next/in the way": ""})
    announce(remote.root, tar({"weights": "1"}))
    assert once(tmp_path, "--remote_path", remote.url).returncode == 0
    assert read_report(target) is read_report(tmp_path / "nowhere") is None


def test_once_fails_while_there_is_nothing_to_serve(remote, tmp_path):
    result = once(tmp_path, "--remote_path", remote.url)
    assert (result.returncode, "no donefile" in result.stderr) == (1, True)


def test_several_models_do_not_wait_for_each_other(launch, remote, tmp_path, target):
    for name in ("stuck", "手 势"):
        announce(remote.root / name, tar({"weights": name}))
    remote.faults["stuck/model.tar"] = stall(100)
    tables = [
        f'[[model]]\nremote_path = "{name}"\nlocal_model_name = "{name}"\n' for name in ("stuck", "手 势")
    ]
    text = f'general_host = "${{STORE}}"\n{"".join(tables)}'
    (tmp_path / "models.toml").write_text(text, "utf-8-sig", newline="\r\n")
    monitor = launch("--models=models.toml", "--interval=0.02", "--timeout=600", env={"STORE": remote.url})
    monitor.expect("monitor 手 势: installed")
    remote.wait_for("手 势/fluid_time_file", 3)
    assert view(target) == {"手 势/weights": "手 势"}
    monitor.process.terminate()
    assert (monitor.wait(), releases(target / "stuck")) == (0, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "one [[model]] table"),
        ("[model]\nremote_path = '/a'", "one [[model]] table"),
        ("- remote_path: /a", "line 1"),
        ("[[model]]\nremote_pth = '/a'", "model 1: 'remote_pth' is not a setting"),
        ("[[model]]\nremote_path = '/a'\n[[model]]\ninterval = 1", "model 2: remote_path is missing"),
        ("[[model]]\nremote_path = '/a'\ninterval = 0", "model 1: argument --interval"),
        ("[[model]]\nremote_path = ['/a', '/b']", "text or a number"),
    ],
)
def test_a_wrong_models_file_says_where(tmp_path, capsys, text, cause):
    with pytest.raises(SystemExit):
        flags.parse(["--models", str(write(tmp_path, {"models.toml": text}) / "models.toml")])
    assert cause in capsys.readouterr().err


def test_a_models_settings_do_not_leak_into_the_next(tmp_path):
    text = """interval = 2
        [[model]]
        remote_path = '/a'
        header = ['B: 2']
        interval = 3
        [[model]]
        remote_path = '/b'"""
    path = write(tmp_path, {"models.toml": text}) / "models.toml"
    models = flags.parse([f"--models={path}", "--header=A: 1", "--interval=1"]).models
    assert [(m.interval, m.source.headers) for m in models] == [(3, {"A": "1", "B": "2"}), (2, {"A": "1"})]
    assert "two models would fill" in once(tmp_path, "--models", path).stderr


def test_one_models_folder_cannot_lie_in_anothers(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("monitor"), "handlers", [])  # main replaces them
    text = "[[model]]\nremote_path = '/a'\n[[model]]\nremote_path = '/b'\nlocal_model_name = 'b'"
    path = write(tmp_path, {"models.toml": text}) / "models.toml"
    monkeypatch.setattr(cli, "Follower", None)  # a monitor that started would end this process
    assert cli.main([f"--models={path}", f"--local_path={tmp_path}"]) == 1
    assert "two models would fill" in capsys.readouterr().err


def test_monitors_started_together_spread_over_the_whole_interval(tmp_path, target, monkeypatch):
    def sleep(seconds):
        raise InterruptedError(seconds)

    monkeypatch.setattr(time, "sleep", sleep)
    settings = flags.parse([f"--remote_path={tmp_path}", "--interval=10"]).models[0]
    waits = []
    for _ in range(200):
        folder = ModelFolder(target, settings.stamp_name, settings.tmp)
        with pytest.raises(InterruptedError) as first_wait:
            Follower(open_remote(settings.source), Trust(settings), folder, settings).run()
        waits.append(first_wait.value.args[0])
    assert {int(wait // 2) for wait in waits} >= {0, 1, 2, 3}
    assert max(waits) <= 12


def test_a_bar_shows_on_a_terminal(remote, tmp_path):
    announce(remote.root, tar({"weights": "1"}))
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = [sys.executable, "-m", "serving.monitor", "--once", "--remote_path", remote.url]
    subprocess.run(command, cwd=tmp_path, env=environment(), stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while text := terminal.read(4096):
            shown += text
    assert b"model.tar: 100%" in shown
    assert "%" not in once(tmp_path, "--remote_path", remote.url, "--local_path=other").stderr


def test_a_folder_of_version_0_1_is_not_downloaded_again(remote, tmp_path, target):
    announce(remote.root, b"")
    donefile = (remote.root / "fluid_time_file").read_bytes()
    origin = {
        "location": f"{remote.url}/model.tar",
        "unpacked_name": "",
        "donefile_attributes": f"Sun, 09 Sep 2001 01:46:40 GMT; {len(donefile)}",
        "donefile_digest": hashlib.sha256(donefile).hexdigest(),
    }
    record = json.dumps({"format": 1, "origin": origin, "previous": None, "files": {"weights": [1, 0]}})
    write(target / ".hotserve/releases/old", {"release.json": record, "files/weights": "1"})
    (target / ".hotserve/current").symlink_to("releases/old/files")
    assert once(tmp_path, "--remote_path", remote.url).returncode == 0
    assert (view(target), read_report(target).installed) == ({"weights": "1"}, "old")
    assert [request.path for request in remote.requests] == ["fluid_time_file"]
