"""A real monitor process that follows a healthy remote."""

import base64
import os
import signal
import time
from tarfile import SYMTYPE

import pytest

from tests.monitor.helpers import announce, kept, names, releases, special, stamp, tar, view, write
from tests.support.remote import publish, status


def test_a_paddle_serving_command_line(launch, remote, tmp_path):
    files = {"PPLCNet_hand_client/conf.prototxt": "new", "PPLCNet_hand_serving/model.pdmodel": "new"}
    name = "inference_PPLCNet_hand_new"
    publish(remote.root / "paddle_model", f"{name}.tar", write(tmp_path / "trained", files), name)
    old = {"PPLCNet_hand_serving/__model__": "old"}
    folder = write(tmp_path / "deploy_model/inference_PPLCNet_hand_htest", old)
    inode = folder.stat().st_ino

    launch(
        "--type=general",
        f"--general_host=127.0.0.1:{remote.port}",
        "--remote_path=paddle_model/",
        "--remote_model_name=inference_PPLCNet_hand_new.tar",
        "--unpacked_filename=inference_PPLCNet_hand_new",
        "--remote_donefile_name=fluid_time_file",
        "--local_path=deploy_model/",
        "--local_model_name=inference_PPLCNet_hand_htest",
        "--local_timestamp_file=fluid_time_file",
        "--local_tmp_path=_tmp",
        "--interval=5",
        "--debug",
    ).expect("installed")

    assert view(folder) == files
    assert kept(folder) == old
    assert folder.stat().st_ino == inode
    assert (folder / "fluid_time_file").is_file()
    assert list((tmp_path / "deploy_model/_tmp").iterdir()) == []


def test_a_url_alone_adopts_the_default_folder(launch, remote, target):
    write(target, {"model/weights": "demo", "README": "mine", "fluid_time_file": "", "_tmp/other": "mine"})
    before = stamp(target)
    announce(remote.root, tar({"model/weights": "1", "_tmp/packed": "", "fluid_time_file": "packed"}))
    monitor = launch("--remote_path", remote.url)
    assert str(target / ".hotserve/kept") in monitor.expect("yours is kept")
    monitor.expect("installed")
    assert view(target) == {"model/weights": "1", "README": "mine", "_tmp/other": "mine"}
    assert kept(target) == {"model/weights": "demo"}
    assert stamp(target) != before
    assert not (target / "fluid_time_file").is_symlink()


def test_each_release_replaces_the_last_and_the_disk_levels_off(monitor, remote, target):
    stamps = {stamp(target)}
    for number in range(8):
        files = {"model/weights": str(number), f"only in {number}": ""}
        announce(remote.root, tar(files))
        monitor.expect("installed")
        assert view(target) == files
        stamps.add(stamp(target))
    assert len(stamps) == 9
    assert len(releases(target)) == 2
    assert names(target) == {".hotserve", "_tmp", "fluid_time_file", "model", "only in 7"}


def test_an_idle_or_restarted_monitor_asks_only_for_the_donefile(monitor, follow, remote, target):
    before, seen = stamp(target), len(remote.requests)
    remote.wait_for("fluid_time_file", 3)
    monitor.kill()
    follow().expect("up to date")
    remote.wait_for("fluid_time_file", 3)
    assert {request.path for request in remote.requests[seen:]} == {"fluid_time_file"}
    assert not any("If-Modified-Since" in request.headers for request in remote.requests)
    assert stamp(target) == before


def test_a_restart_with_another_folder_of_the_tar_installs_it(monitor, follow, target):
    monitor.kill()
    follow("--unpacked_filename", "model").expect("installed")
    assert view(target) == {"weights": "1"}


def test_a_time_that_goes_backwards_or_a_new_etag_counts(monitor, remote, target):
    (remote.root / "model.tar").write_bytes(tar({"weights": "2"}))
    os.utime(remote.root / "fluid_time_file", (1e8, 1e8))
    monitor.expect("installed")
    assert view(target) == {"weights": "2"}
    for etag in "34":
        (remote.root / "model.tar").write_bytes(tar({"weights": etag}))
        remote.faults["fluid_time_file"] = lambda handler, etag=etag: handler.begin(0, ETag=etag)
        monitor.expect("installed")
        assert view(target) == {"weights": etag}


def test_a_second_touch_within_one_second_is_not_lost(monitor, remote, target):
    # The store's clock stands still, so both touches show the same time.
    def donefile(handler):
        handler.send_response_only(200)
        for name in ("Date", "Last-Modified"):
            handler.send_header(name, "Mon, 01 Jan 2024 00:00:00 GMT")
        handler.end_headers()

    remote.faults["fluid_time_file"] = lambda handler: handler.begin(0)  # empty from here on
    monitor.expect("installed")
    monitor.expect("up to date")
    (remote.root / "model.tar").write_bytes(tar({"weights": "first touch"}))

    def first_look(handler):
        remote.faults["fluid_time_file"] = donefile
        donefile(handler)
        handler.connection.shutdown(1)
        time.sleep(0.3)  # the gap between the two touches
        (remote.root / "model.tar").write_bytes(tar({"weights": "second touch"}))

    remote.faults["fluid_time_file"] = first_look
    monitor.expect("installed")
    assert view(target) == {"weights": "second touch"}


def test_spaces_and_chinese_in_every_path(launch, remote, tmp_path):
    announce(remote.root / "模型 库", tar({"手势 v2/权重 1": "1"}, compression="gz"), "手 势.tar.gz")
    launch(
        f"--general_host={remote.url}/",
        "--remote_path=/模型 库",
        "--remote_model_name=手 势.tar.gz",
        "--unpacked_filename=手势 v2/",
        "--local_path=部署 目录",
    ).expect("installed")
    assert view(tmp_path / "部署 目录") == {"权重 1": "1"}


def test_secrets_reach_the_remote_but_no_log_or_file(launch, remote, target):
    announce(remote.root, tar({"weights": "1"}))
    remote.faults["model.tar"] = status(403)
    url = f"http://alice:hunter%402@127.0.0.1:{remote.port}/?token=sesame"
    monitor = launch("--remote_path", url, "--interval=0.02", "--debug")
    monitor.expect("update failed.*403")
    remote.faults.clear()
    monitor.expect("installed")
    remote.faults["fluid_time_file"] = lambda handler: None  # hangs up
    monitor.expect("poll failed")

    login = f"Basic {base64.b64encode(b'alice:hunter@2').decode()}"
    assert {(r.headers["Authorization"], r.query) for r in remote.requests} == {(login, "token=sesame")}
    written = monitor.log + (releases(target)[0] / "release.json").read_text()
    assert not any(secret in written for secret in ("alice", "hunter", "sesame"))


def test_monitors_share_tmp_but_not_a_folder(follow, remote, target):
    announce(remote.root, tar({"a/weights": "a", "b/weights": "b"}))
    for monitor in [follow(f"--local_model_name={name}", f"--unpacked_filename={name}") for name in "ab"]:
        monitor.expect("installed")
    second = follow("--local_model_name=a")
    assert second.wait() == 1
    assert "another monitor" in second.log
    assert view(target) == {"a/weights": "a", "b/weights": "b"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_with_status_0(monitor, number):
    monitor.process.send_signal(number)
    assert monitor.wait() == 0
    assert "Traceback" not in monitor.log


def test_a_link_that_the_user_added_is_kept_and_the_releases_own_is_not(monitor, remote, target, tmp_path):
    for number in range(3):
        announce(remote.root, tar({"model/weights": "2"}, special("model/latest", SYMTYPE, "weights")))
        monitor.expect("installed")
        if number == 0:
            (target / "model/labels").symlink_to(write(tmp_path, {"labels": "mine"}) / "labels")
    assert [path.name for path in target.glob(".hotserve/kept/*/model/*")] == ["labels"]
    assert kept(target) == {"model/labels": "mine"}
