"""A real monitor process, and things that go wrong. Each fails one update and no more."""

import os
import re
import resource
import shutil
import signal
import subprocess
import tarfile
import time
from pathlib import Path

import pytest

from tests.monitor.helpers import announce, releases, special, stamp, tar, view
from tests.support.remote import FileServer, cut, stall, status, touch

OLD = {"model/weights": "1"}
NEW = {"model/weights": "2" * 100_000}


def test_a_bad_release_changes_nothing_and_the_next_goes_live(monitor, remote, target, tmp_path):
    before = stamp(target)
    for archive, cause in [
        (b"<html>Please log in</html>", "not a readable tar.*<html>"),
        (tar(NEW)[:50_000], "truncated"),
        (tar(), "no files"),
        (tar(NEW, {"../../../../../escaped": ""}), "escapes"),
        (tar(NEW, special("out", tarfile.SYMTYPE, str(tmp_path)), {"out/escaped": ""}), "link"),
    ]:
        announce(remote.root, archive)
        monitor.expect(f"update failed.*{cause}")
        assert (view(target), stamp(target)) == (OLD, before)
    assert not (tmp_path / "escaped").exists()
    announce(remote.root, tar(NEW))
    monitor.expect("installed")
    remote.wait_for("fluid_time_file", 3)  # a retry may have met the new tar before its donefile
    assert view(target) == NEW
    assert len(releases(target)) == 2
    assert "Traceback" not in monitor.log


def unsized_cut(handler):
    handler.begin(None)
    handler.wfile.write(handler.file.read_bytes()[:50_000])


@pytest.mark.parametrize(
    ("path", "fault", "cause"),
    [
        ("model.tar", cut(50_000), "update failed.*cut short"),
        ("model.tar", unsized_cut, "update failed.*truncated"),
        ("model.tar", stall(50_000), "update failed.*timed out"),
        ("model.tar", status(404), "update failed.*404"),
        ("fluid_time_file", status(500), "poll failed.*500"),
        ("fluid_time_file", stall(), "poll failed.*timed out"),
        ("fluid_time_file", status(404), "waiting.*no donefile"),
    ],
    ids=["cut", "cut with no length", "stall", "no tar", "500", "stalled poll", "no donefile"],
)
def test_a_faulty_remote_is_tried_again(follow, remote, target, path, fault, cause):
    announce(remote.root, tar(OLD))
    monitor = follow("--timeout=0.4")
    monitor.expect("installed")
    remote.faults[path] = fault
    if path != "model.tar":
        monitor.expect(cause)
    announce(remote.root, tar(NEW))
    if path == "model.tar":
        monitor.expect(cause)
    assert view(target) == OLD
    remote.faults.clear()
    monitor.expect("installed")
    assert view(target) == NEW


def test_a_dead_remote_is_waited_for(launch, tmp_path, target):
    with FileServer(tmp_path / "remote") as remote:
        announce(remote.root, tar(OLD))
        monitor = launch("--remote_path", remote.url, "--interval=0.02")
        monitor.expect("installed")
    monitor.expect("poll failed.*Connection refused")
    assert view(target) == OLD
    announce(remote.root, tar(NEW))
    with FileServer(remote.root, remote.port):
        monitor.expect("installed")
    assert view(target) == NEW


def test_retries_back_off_but_a_new_release_does_not_wait(monitor, remote):
    announce(remote.root, b"broken")
    lines = [monitor.expect("update failed") for _ in range(6)]
    delays = [float(re.search(r"next try in (\S+) s", line)[1]) for line in lines]
    assert delays[-1] >= 1 > 4 * delays[0]
    announce(remote.root, tar(NEW))
    polls = remote.count("fluid_time_file")
    monitor.expect("installed")
    # Waiting out the backoff would take some fifty polls.
    paths = [request.path for request in remote.requests if request.method == "GET"]
    last_download = len(paths) - paths[::-1].index("model.tar")
    assert paths[:last_download].count("fluid_time_file") <= polls + 2


@pytest.mark.parametrize("sign", ["its time", "the donefile"])
def test_a_tar_overwritten_during_the_download_is_not_installed(monitor, remote, target, sign):
    newest = {"model/weights": "3" * 100_000}

    def overwrite(handler):
        remote.faults.clear()
        first, modified = handler.file.read_bytes(), handler.file.stat().st_mtime
        handler.begin(len(first), Last_Modified=handler.date_time_string(modified))
        handler.file.write_bytes(tar(newest))
        os.utime(handler.file, (modified + 5 if sign == "its time" else modified,) * 2)
        if sign == "the donefile":
            touch(remote.root / "fluid_time_file")
        handler.wfile.write(first[:50_000] + tar(newest)[50_000:])  # still a valid tar

    remote.faults["model.tar"] = overwrite
    announce(remote.root, tar(NEW))
    assert "changed during the download" in monitor.expect("installed|failed")
    monitor.expect("installed")
    assert view(target) == newest


@pytest.mark.parametrize("compression", ["", "gz"], ids=["plain", "compressed"])
def test_a_write_that_fails_is_tried_again(monitor, remote, target, compression):
    unlimited = resource.RLIM_INFINITY
    resource.prlimit(monitor.process.pid, resource.RLIMIT_FSIZE, (50_000, unlimited))
    announce(remote.root, tar(NEW, compression=compression))
    monitor.expect("update failed.*File too large")
    assert view(target) == OLD
    resource.prlimit(monitor.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    monitor.expect("installed")
    assert view(target) == NEW
    assert len(releases(target)) == 2


def test_a_full_disk_with_tmp_on_another_one(follow, remote, target):
    # The small disk exists only in the monitor's own mount namespace, and goes with it.
    mount = 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(target / "small")]
    (target / "small").mkdir(parents=True)
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this user may not mount a tmpfs")
    announce(remote.root, tar(OLD))
    monitor = follow("--local_model_name=small", prefix=prefix)
    monitor.expect("installed")
    folder = Path(f"/proc/{monitor.process.pid}/root{target}/small")

    announce(remote.root, tar({f"part {number}": "x" * 400_000 for number in range(3)}))
    monitor.expect("update failed.*no space left")
    assert view(folder) == OLD
    fits = {"weights": "x" * 900_000}  # only if the failed release is gone
    announce(remote.root, tar(fits))
    monitor.expect("installed")
    assert view(folder) == fits


def test_a_kill_during_the_download_leaves_nothing(monitor, follow, remote, target):
    remote.faults["model.tar"] = stall(50_000)
    announce(remote.root, tar(NEW))
    monitor.expect("downloading")
    monitor.kill()
    assert view(target) == OLD
    remote.faults.clear()
    follow().expect("installed")
    assert view(target) == NEW


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_leftovers_of_an_interrupted_unpacking_go(monitor, follow, remote, target, number):
    before = stamp(target)
    announce(remote.root, tar({f"model/{index}": "" for index in range(3000)}))
    while not list(target.glob(".hotserve/releases/*/unpacking/model")):
        time.sleep(0.001)
    monitor.process.send_signal(number)
    assert monitor.wait() == (0 if number == signal.SIGTERM else -number)
    if number == signal.SIGKILL:
        assert len(releases(target)) == 2
        remote.faults["fluid_time_file"] = status(500)
        follow().expect("poll failed")
    assert len(releases(target)) == 1
    assert (view(target), stamp(target)) == (OLD, before)


def test_a_download_over_the_limit_is_given_up(follow, remote, target):
    announce(remote.root, tar(NEW))
    follow("--max_release_bytes=50000").expect("update failed.*larger than 50000")
    assert view(target) == {}
