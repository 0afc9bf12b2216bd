"""`hotserve publish`, and monitors that follow it."""

import json
import os
import signal
import threading
from collections import UserDict

import pytest

from monitor.errors import SetupError, UpdateError
from monitor.publish import Options, Publisher
from monitor.settings import Source
from tests.monitor.helpers import names, once, publish, tar, view, write, zipped
from tests.support.program import Program, run
from tests.support.remote import status


class Everywhere(UserDict):
    """One fault for every path."""

    def get(self, _):
        return self["*"]


@pytest.fixture
def release(remote, tmp_path):
    """Publishes a model with these weights to `remote`, in this process."""

    def run(weights, **options):
        model = write(tmp_path / f"trained {weights}", {"weights": weights})
        return Publisher(Source(remote.url), Options(**options)).publish(model)

    return run


def test_only_the_model_is_published_and_the_check_sees_just_that(tmp_path):
    mine = [".token", "m/.env", "m/.git/config", "m/__pycache__/a.pyc", "m/._a", "fluid_time_file", "_tmp/a"]
    needed = {"m/config.pbtxt": "c", "m/1/model.py": "p", "m/1/.zarray": "z", "m/1/_tmp/a": "t"}
    model = write(tmp_path / "trained", needed | dict.fromkeys(mine, ""))
    (model / "ensemble/1").mkdir(parents=True)
    (model / "m/1/weights").symlink_to(write(tmp_path / "cache", {"blob": "w"}) / "blob")
    seen = {}

    def check(folder):
        for path in folder.rglob("*"):
            seen[str(path.relative_to(folder))] = path.read_text() if path.is_file() else None

    Publisher(Source(str(tmp_path / "store")), Options()).publish(model, check)
    folders = dict.fromkeys(["m", "m/1", "m/1/_tmp", "ensemble", "ensemble/1"])
    assert seen == needed | {"m/1/weights": "w"} | folders


@pytest.mark.parametrize("name", ["m.tar.gz", "m.tar.bz2", "m.tar.xz", "m.tar.zst"])
def test_the_name_chooses_the_compression(tmp_path, name):
    seen = []
    publisher = Publisher(Source(str(tmp_path / "store"), model_name=name), Options(unpacked_name="ocr"))
    model = write(tmp_path / "trained", {"weights": "0" * 100_000})
    assert publisher.publish(model, lambda folder: seen.append(view(folder))).size < 5000
    assert seen == [view(model)]


@pytest.mark.parametrize("name", ["model.tar", "resnet.mar"])
def test_a_mar_arrives_as_it_is(tmp_path, target, name):
    (tmp_path / "resnet.mar").write_bytes(mar := zipped({"MAR-INF/MANIFEST.json": "{}"}))
    Publisher(Source(str(tmp_path / "store"), model_name=name), Options()).publish(tmp_path / "resnet.mar")
    assert once(tmp_path, "--remote_path=./store", "--remote_model_name", name).returncode == 0
    assert (target / "resnet.mar").read_bytes() == mar


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (lambda model: None, "no folder or file"),
        (lambda model: model.mkdir(), "no files"),
        (lambda model: model.write_bytes(tar({"weights": "1" * 9000})[:5000]), "truncated"),
        (lambda model: (write(model, {"a": ""}) / "b").symlink_to("missing"), "leads nowhere"),
        (lambda model: (write(model, {"a": ""}) / "b").symlink_to(".."), "above itself"),
    ],
)
def test_what_no_monitor_would_install_is_not_uploaded(tmp_path, prepare, cause):
    prepare(tmp_path / "model")
    with pytest.raises((SetupError, UpdateError), match=cause):
        Publisher(Source(str(tmp_path / "store")), Options()).publish(tmp_path / "model")
    assert not (tmp_path / "store").exists()


def test_a_name_with_a_query_is_refused(remote, tmp_path):
    with pytest.raises(SetupError, match="put the query into the URL"):
        Publisher(Source(remote.url, model_name="model.tar?token=1"), Options()).publish(tmp_path)


def test_a_remote_inside_the_model_is_refused(tmp_path):
    with pytest.raises(SetupError, match="lies inside"):
        Publisher(Source(str(tmp_path / "store")), Options()).publish(tmp_path)


def test_a_refused_upload_is_an_error_and_leaves_the_last_release(release, remote, tmp_path):
    release("1")
    before = view(remote.root), names(remote.root)
    remote.faults["model.tar"] = status(405)
    result = publish(write(tmp_path / "next", {"weights": "2"}), remote.url)
    assert (result.returncode, (view(remote.root), names(remote.root))) == (1, before)
    assert "answered PUT with 405" in result.stderr


def test_only_the_last_releases_stay_and_no_other_file_goes(release, remote):
    write(remote.root, {"notes": "mine"})
    first = release("0")
    donefile = remote.root / "fluid_time_file"
    donefile.write_text(json.dumps(json.loads(donefile.read_text()) | {"earlier": ["notes"]}))
    files = [first.file, *(release(str(number)).file for number in range(1, 5))]
    assert names(remote.root) == {"notes", "fluid_time_file", "model.tar", *files[-3:]}


@pytest.mark.parametrize("uploads", [1, 2])
def test_a_publisher_killed_half_way_leaves_a_whole_release(release, remote, tmp_path, target, uploads):
    release("1")
    reached, puts = threading.Event(), []

    def hold(handler):
        puts.extend([handler.path] if handler.command == "PUT" else [])
        if handler.command == "PUT" and len(puts) > uploads:
            reached.set()
            remote.closing.wait()
        else:
            handler.serve_file()

    remote.faults = Everywhere({"*": hold})
    arguments = ["publish", "--no_check", write(tmp_path / "next", {"weights": "2"}), remote.url]
    publisher = Program("serving.cli", arguments, tmp_path, env={"TMPDIR": str(tmp_path)})
    assert reached.wait(60)
    publisher.kill()
    assert (once(tmp_path, "--remote_path", remote.url).returncode, view(target)) == (0, {"weights": "1"})


def test_of_two_publishers_the_last_donefile_wins(release, remote, follow, target):
    def overtake(handler):
        if handler.command == "PUT":
            remote.faults.clear()
            release("overtakes")
            monitor.expect("installed")
            assert view(target) == {"weights": "overtakes"}
        handler.serve_file()

    monitor = follow()
    remote.faults["fluid_time_file"] = overtake
    release("slow")
    monitor.expect("installed")
    assert view(target) == {"weights": "slow"}
    assert "failed" not in monitor.log


def test_no_release_goes_live_unless_it_matches_its_donefile(monitor, release, remote, target):
    def with_no_length(content):
        return lambda handler: (handler.begin(None), handler.wfile.write(content))

    monitor.process.send_signal(signal.SIGSTOP)
    manifest = release("right")
    good = (remote.root / manifest.file).read_bytes()
    for number, (fault, cause) in enumerate(
        [
            (with_no_length(good.replace(b"right", b"wrong")), "has the digest .* but the donefile says"),
            (lambda handler: handler.begin(5000), "not of the 10240 bytes .* it has 5000"),
            (with_no_length(good[:5000]), "has the digest"),
            (with_no_length(good + bytes(512)), "not of the 10240 bytes"),
        ]
    ):
        remote.faults = {manifest.file: fault}
        os.utime(remote.root / "fluid_time_file", (number, number))  # spares the backoff
        monitor.process.send_signal(signal.SIGCONT)
        monitor.expect(f"update failed.*{cause}")
        assert view(target) == {"model/weights": "1"}
    remote.faults.clear()
    monitor.expect("installed")
    assert view(target) == {"weights": "right"}


@pytest.mark.parametrize("name", ["model.tar", "model.tar?token=1"])
def test_the_plain_copy_will_do_where_there_is_no_other(release, remote, tmp_path, target, name):
    remote.faults[release("1").file] = status(403 if "?" in name else 404)
    result = once(tmp_path, "--remote_path", remote.url, "--remote_model_name", name)
    assert (result.returncode, view(target)) == (0, {"weights": "1"})


def test_what_cannot_be_checked_says_how_to_publish_it(tmp_path):
    result = run("serving.cli", "publish", write(tmp_path / "table", {"rows.csv": "1"}), tmp_path / "store")
    assert (result.returncode, "--no_check" in result.stderr) == (1, True)
