"""A published donefile that is touched. Times are set, in seconds, and the publisher's own copy has 100."""

import os
from contextlib import ExitStack

import pytest

from monitor import flags, keys
from monitor.folder import ModelFolder
from monitor.follow import Follower
from monitor.publish import Options, Publisher
from monitor.remotes import open_remote
from monitor.report import read_report
from monitor.settings import Source
from monitor.trust import Trust
from tests.monitor.helpers import tar, view, write

PUBLISHED, BY_HAND = {"weights": "published"}, {"weights": "by hand"}


@pytest.fixture
def follower(remote, tmp_path):
    def start(folder, *arguments):
        where = f"--remote_path={remote.url}", f"--local_path={tmp_path / folder}"
        settings = flags.parse([*where, *arguments]).models[0]
        folder = ModelFolder(settings.target, settings.stamp_name, settings.tmp)
        claims.enter_context(folder.claimed())
        return Follower(open_remote(settings.source), Trust(settings), folder, settings)

    with ExitStack() as claims:
        yield start


def date(path, seconds):
    os.utime(path, (seconds, seconds))


def publish(remote, tmp_path, **options):
    Publisher(Source(remote.url), Options(**options)).publish(write(tmp_path / "trained", PUBLISHED))
    for path in remote.root.iterdir():
        date(path, 100)


def upload(remote, at, donefile_at):
    (remote.root / "model.tar").write_bytes(tar(BY_HAND))
    date(remote.root / "model.tar", at)
    date(remote.root / "fluid_time_file", donefile_at)


def shown(follower):
    follower.step()
    assert follower.up_to_date
    return view(follower.folder.path)


@pytest.mark.parametrize(
    ("uploaded", "touched", "running_takes", "later_takes"),
    [
        pytest.param(200, 200, BY_HAND, BY_HAND, id="announced"),
        pytest.param(200, 100, PUBLISHED, PUBLISHED, id="not touched, or the next publish has begun"),
        pytest.param(200, 150, PUBLISHED, PUBLISHED, id="touched too early"),
        pytest.param(50, 200, PUBLISHED, PUBLISHED, id="older than the published release"),
        pytest.param(101, 101, BY_HAND, PUBLISHED, id="so soon that it may be a second publisher's"),
    ],
)
def test_a_touch_announces_only_a_later_upload(
    follower, remote, tmp_path, uploaded, touched, running_takes, later_takes
):
    publish(remote, tmp_path)
    running = follower("running")
    assert shown(running) == PUBLISHED
    upload(remote, uploaded, touched)
    assert (shown(running), shown(follower("later"))) == (running_takes, later_takes)


@pytest.mark.parametrize("guard", ["key", "model_id", "no_plain_copy"])
def test_where_a_touch_announces_nothing_it_is_reported(follower, remote, tmp_path, guard):
    public = keys.create_pair(tmp_path / "key")
    publish(remote, tmp_path, private_key=tmp_path / "key", model_id="m", plain_copy=guard != "no_plain_copy")
    arguments = {"key": [f"--public_key={public}"], "model_id": ["--model_id=m"]}.get(guard, [])
    running = follower("running", *arguments)
    assert shown(running) == PUBLISHED
    upload(remote, 200, 200)
    assert shown(running) == shown(follower("later", *arguments)) == PUBLISHED

    remote.requests.clear()
    running.step()
    assert [request.path for request in remote.requests] == ["fluid_time_file"]
    assert "was touched" in read_report(running.folder.path).error


def test_a_publisher_leaves_the_order_that_is_relied_on(remote, tmp_path):
    publish(remote, tmp_path)
    written = [request.path for request in remote.requests if request.method == "PUT"]
    assert (written[0], written[2:]) == ("model.tar", ["fluid_time_file"])
