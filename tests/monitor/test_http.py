"""Headers, redirects and resumed downloads."""

import os

import pytest

from monitor.errors import Interrupted
from monitor.remotes import open_remote
from monitor.remotes.base import Stat
from monitor.report import read_report
from monitor.settings import Source
from tests.monitor.helpers import announce, once, tar, view
from tests.support.remote import FileServer, in_ranges, status

FILES = {"weights": os.urandom(1_500_000).hex()}


def redirect(url):
    def fault(handler):
        handler.send_response(302)
        handler.send_header("Location", url)
        handler.end_headers()

    return fault


def test_headers_go_to_the_remote_and_nowhere_else(remote, tmp_path, target):
    flags = "--header", "Authorization: Bearer ${TOKEN}", "--header=X-Key: ${TOKEN}", "--debug"
    with FileServer(tmp_path / "mirror") as mirror:
        announce(remote.root, b"")
        announce(mirror.root, tar({"weights": "1"}))
        remote.faults["model.tar"] = redirect("/moved")
        remote.faults["moved"] = redirect(f"{mirror.url}/model.tar")
        installed = once(tmp_path, "--remote_path", remote.url, *flags, env={"TOKEN": "sesame\n"})
    assert (installed.returncode, view(target)) == (0, {"weights": "1"})
    sent = {(request.headers["Authorization"], request.headers["X-Key"]) for request in remote.requests}
    assert sent == {("Bearer sesame", "sesame")}
    assert mirror.requests and "sesame" not in str(mirror.requests)

    remote.faults["fluid_time_file"] = lambda handler: handler.send_error(401, "bad token sesame")
    refused = once(tmp_path, "--remote_path", remote.url, *flags, env={"TOKEN": "sesame"})
    assert "401 bad token ***" in read_report(target).error
    assert "sesame" not in installed.stderr + refused.stderr


@pytest.mark.parametrize("compression", ["", "zst"])
def test_a_download_goes_on_where_it_broke_off(remote, tmp_path, target, compression):
    announce(remote.root, archive := tar(FILES, compression=compression))
    remote.faults["model.tar"] = in_ranges(len(archive) // 3)
    result = once(tmp_path, "--remote_path", remote.url)
    assert (result.returncode, view(target)) == (0, FILES), result.stderr
    starts = [
        int(request.headers["Range"][6:-1]) for request in remote.requests if "Range" in request.headers
    ]
    assert len(starts) >= 2
    assert starts == sorted(set(starts))


def test_resuming_outlasts_a_busy_server(remote, tmp_path, target):
    announce(remote.root, tar(FILES))
    answers = [in_ranges(2_000_000), status(503)]
    remote.faults["model.tar"] = lambda handler: (answers.pop(0) if answers else in_ranges(2**30))(handler)
    assert (once(tmp_path, "--remote_path", remote.url).returncode, view(target)) == (0, FILES)


@pytest.mark.parametrize("code", [429, 503])
def test_a_busy_server_does_not_vouch_that_a_file_is_unchanged(remote, code):
    remote.faults = {"busy": status(code), "signed": status(403)}
    assert open_remote(Source(remote.url)).stat("signed") == Stat()
    with pytest.raises(Interrupted, match=str(code)):
        open_remote(Source(remote.url)).stat("busy")


def test_the_rest_of_another_file_is_not_appended(remote, tmp_path, target):
    announce(remote.root, tar(FILES))
    remote.faults["model.tar"] = in_ranges(2_000_000, etags=iter("123"))
    result = once(tmp_path, "--remote_path", remote.url)
    assert (result.returncode, view(target)) == (1, {})
    assert "changed during the download" in result.stderr
