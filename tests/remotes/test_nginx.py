"""HTTP and HTTPS against nginx."""

import os
import shutil
from pathlib import Path

import pytest
import trustme

from tests.monitor.contract import test_a_tar_a_zip_and_a_folder_are_followed as test_following  # noqa: F401
from tests.monitor.contract import test_a_touch_announces_an_upload_by_hand_after_a_publish as test_touch  # noqa: F401
from tests.monitor.contract import test_what_is_published_is_installed as test_publishing  # noqa: F401
from tests.monitor.helpers import announce, once, publish, tar, view, write
from tests.monitor.stores import FOLDER, Store
from tests.remotes.cloud import require
from tests.remotes.daemon import free_port
from tests.remotes.nginx import NGINX, Nginx


@pytest.fixture
def nginx(tmp_path):
    require(NGINX, "nginx")
    return lambda extra="": Nginx(tmp_path / "www", tmp_path / "nginx", extra)


@pytest.fixture
def store(nginx):
    with nginx('if ($http_authorization != "Bearer sesame") { return 401; }') as server:
        flags = ["--header=Authorization: Bearer ${TOKEN}"]
        yield Store(f"{server.url}/{FOLDER}", server.root / FOLDER, flags, {"TOKEN": "sesame"})


def test_a_download_is_resumed_after_nginx_is_killed(nginx, launch, target):
    files = {"weights": os.urandom(4_000_000).hex()}
    with nginx("if ($http_range = '') { set $limit_rate 10k; } limit_rate_after 3m;") as server:
        announce(server.root, tar(files))
        monitor = launch("--remote_path", server.url)
        while not any(path.stat().st_size > 1e6 for path in target.glob(".hotserve/*/*/unpacking/weights")):
            assert monitor.process.poll() is None
    monitor.expect("resuming at byte [1-9]")
    with server:
        assert "installed" in monitor.expect("installed|failed")
    assert view(target) == files
    assert '"GET /model.tar HTTP/1.1" 206' in (server.home / "access.log").read_text()


def test_https_is_verified_and_never_left(nginx, tmp_path, target):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "s.pem")
    tls = f"listen 127.0.0.1:{port} ssl; ssl_certificate {pem}; ssl_certificate_key {pem};"
    url, trusting = f"https://127.0.0.1:{port}", {"REQUESTS_CA_BUNDLE": str(tmp_path / "ca.pem")}
    with nginx(f"{tls} location /plain/ {{ return 302 http://127.0.0.1:{port}/; }}") as server:
        announce(server.root, tar({"weights": "1"}))
        assert "certificate verify failed" in once(tmp_path, "--remote_path", url).stderr
        assert "to plain HTTP" in once(tmp_path, "--remote_path", f"{url}/plain", env=trusting).stderr
        assert once(tmp_path, "--remote_path", url, env=trusting).returncode == 0
    assert view(target) == {"weights": "1"}


def test_a_redirected_upload_is_no_success(nginx, tmp_path):
    with nginx("if ($request_method = PUT) { return 302 /; }") as server:
        result = publish(write(tmp_path / "trained", {"weights": "1"}), server.url)
    assert (result.returncode, "answered PUT with 302" in result.stderr) == (1, True)


def test_memory_does_not_grow_with_the_release(nginx, launch, tmp_path, target):
    with (write(tmp_path / "trained", {"graph": ""}) / "weights").open("wb") as weights:
        weights.truncate(200_000_000)
    with nginx() as server:
        assert publish(tmp_path / "trained", server.url, "--no_plain_copy").returncode == 0
        monitor = launch("--remote_path", server.url)
        monitor.expect("installed")
    assert (target / "weights").stat().st_size == 200_000_000
    peak = Path(f"/proc/{monitor.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    assert int(peak) * 1024 < 100e6
    monitor.kill()
    for folder in (server.root, target):
        shutil.rmtree(folder)
