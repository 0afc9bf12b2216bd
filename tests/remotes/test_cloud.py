"""S3 against moto, Azure against Azurite, and GCS's client against moto."""

import os
import secrets
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import requests

from monitor.remotes import open_remote
from monitor.settings import Source
from tests.monitor.contract import fetch
from tests.monitor.contract import test_a_tar_a_zip_and_a_folder_are_followed as test_following  # noqa: F401
from tests.monitor.contract import test_a_touch_announces_an_upload_by_hand_after_a_publish as test_touch  # noqa: F401
from tests.monitor.contract import test_what_is_published_is_installed as test_publishing  # noqa: F401
from tests.monitor.helpers import announce, once, tar, view, write
from tests.remotes.cloud import azure_bucket, azurite, gcs_bucket, s3_bucket, s3_login
from tests.remotes.daemon import Daemon, free_port
from tests.support.remote import FileServer, in_ranges, stall, status


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port]
    with Daemon(
        ["env", "S3_IGNORE_SUBDOMAIN_BUCKETNAME=1", *command], port, tmp_path_factory.mktemp("moto")
    ) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def azure(tmp_path_factory):
    with azurite(tmp_path_factory.mktemp("azurite")) as daemon:
        yield daemon


@pytest.fixture(params=["s3", "gcs", "azure"])
def store(request):
    create = {"s3": s3_bucket, "gcs": gcs_bucket, "azure": azure_bucket}[request.param]
    return create(
        request.getfixturevalue("azure" if request.param == "azure" else "moto").url, secrets.token_hex(8)
    )


@pytest.fixture
def s3(moto):
    return s3_bucket(moto.url, secrets.token_hex(8))


def test_a_missing_bucket_is_not_taken_for_a_missing_donefile(store, tmp_path):
    result = once(tmp_path, "--remote_path", f"{store.bucket}-typo/ocr", env=store.env)
    assert "poll failed: there is no bucket" in result.stderr


def test_a_wrong_login_says_so_and_is_not_shown(azure, tmp_path):
    store = azure_bucket(azure.url, "locked")
    store.env["AZURE_STORAGE_ACCOUNT_KEY"] = "c2VzYW1l"
    log = fetch(store, tmp_path).stderr
    assert ("poll failed" in log, "403" in log, "c2VzYW1l" in log) == (True, True, False)


def test_a_folder_of_several_pages_with_a_consoles_markers(s3, moto, tmp_path, target):
    files = {f"model/{number}": str(number) for number in range(1005)}
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: s3.put(f"release/{name}", files[name].encode()), files))
    for marker in ("release/", "release/model/"):
        requests.put(f"{moto.url}/{s3.url.removeprefix('s3://')}/{marker}", timeout=30).raise_for_status()
    s3.put("fluid_time_file", b"")
    result = fetch(s3, tmp_path, "--remote_model_name=release")
    assert (result.returncode, view(target)) == (0, files), result.stderr


def test_an_idle_monitor_makes_one_request_for_each_poll(s3, moto, launch):
    s3.put("model.tar", tar({"weights": "1"}))
    s3.put("fluid_time_file", b"")
    monitor = launch("--remote_path", s3.url, "--interval=0.05", "--debug", env=s3.env)
    monitor.expect("installed")
    seen = len(moto.log.read_text().splitlines())
    for _ in range(10):
        monitor.expect("up to date")
    monitor.kill()
    requests_made = moto.log.read_text().splitlines()[seen:]
    assert abs(len(requests_made) - monitor.log.count("up to date")) <= 2
    assert all("/fluid_time_file HTTP" in line for line in requests_made)


def test_an_s3_outage_is_reported_and_outlasted(launch, tmp_path, target):
    def as_s3(handler):
        content = handler.file.read_bytes()
        handler.begin(len(content), ETag=str(hash(content)), Last_Modified=handler.date_time_string(0))
        handler.wfile.write(content if handler.command == "GET" else b"")

    healthy = {"bucket/model.tar": as_s3, "bucket/fluid_time_file": as_s3}
    with FileServer(tmp_path / "s3") as server:
        server.faults = dict(healthy)
        announce(server.root / "bucket", tar({"weights": "1"}))
        monitor = launch(
            "--remote_path=s3://bucket", "--interval=0.02", "--timeout=1", env=s3_login(server.url)
        )
        monitor.expect("installed")
        for fault, cause in [(status(500), "500"), (stall(), "timed out"), (status(403), "403")]:
            server.faults["bucket/fluid_time_file"] = fault
            monitor.expect(f"poll failed.*{cause}")
    monitor.expect("poll failed.*Connection refused")
    assert view(target) == {"weights": "1"}
    announce(server.root / "bucket", tar({"weights": "2"}))
    with FileServer(server.root, server.port) as server:
        server.faults = healthy
        monitor.expect("installed")
    assert view(target) == {"weights": "2"}
    assert "Traceback" not in monitor.log


def test_an_s3_download_outlasts_more_breaks_than_obstore_retries(tmp_path, target):
    files = {"weights": secrets.token_hex(6_000_000)}
    with FileServer(tmp_path / "s3") as server:
        announce(server.root / "bucket", tar(files))
        server.faults = dict.fromkeys(["bucket/model.tar", "bucket/fluid_time_file"], in_ranges(1_500_000))
        result = once(tmp_path, "--remote_path=s3://bucket", env=s3_login(server.url))
    assert (result.returncode, view(target)) == (0, files), result.stderr
    assert "resuming at byte" in result.stderr


def test_a_slow_upload_is_not_taken_for_silence(tmp_path):
    def as_s3(handler):
        for _ in range(15):
            handler.rfile.read(100_000)
            time.sleep(0.15)  # the line's speed
        handler.begin(0, ETag="1")

    (tmp_path / "file").write_bytes(bytes(1_500_000))
    with FileServer(tmp_path / "s3") as server, mock.patch.dict(os.environ, s3_login(server.url)):
        server.faults["bucket/file"] = as_s3
        open_remote(Source("s3://bucket", timeout=1)).write("file", tmp_path / "file")
    assert server.count("bucket/file", "PUT") == 1


def test_without_the_extra_the_install_command_is_named(tmp_path):
    write(tmp_path, {"obstore.py": "raise ModuleNotFoundError(name='obstore')"})
    result = once(tmp_path, "--remote_path=s3://bucket", env=s3_login("http://127.0.0.1:1"))
    assert (result.returncode, "install the cloud extra with" in result.stderr) == (1, True)
