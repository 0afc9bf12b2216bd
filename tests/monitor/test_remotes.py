"""The remotes that need no large server. tests/remotes has the others."""

import os
import threading
import time
from contextlib import suppress

import psutil
import pytest
from pyftpdlib.handlers import DTPHandler, FTPHandler

from monitor.download import download
from monitor.errors import UpdateError
from monitor.remotes import open_remote
from monitor.report import read_report
from monitor.settings import Source
from tests.monitor.contract import fetch
from tests.monitor.contract import test_a_tar_a_zip_and_a_folder_are_followed as test_following  # noqa: F401
from tests.monitor.contract import test_what_is_published_is_installed as test_publishing  # noqa: F401
from tests.monitor.helpers import announce, once, tar, view, write
from tests.monitor.stores import FOLDER, PASSWORD, Store, ftp_server, hadoop_store


@pytest.fixture
def store(tmp_path):
    return Store(str(tmp_path / "store" / FOLDER), tmp_path / "store" / FOLDER)


def test_paddle_servings_ftp_flags_and_an_outage(launch, tmp_path, target):
    announce(tmp_path / "ftp/models", tar({"uci/weights": "1"}, compression="gz"), "uci.tar.gz")
    with ftp_server(tmp_path / "ftp") as port:
        flags = f"--type=ftp --ftp_host=127.0.0.1 --ftp_port={port} --ftp_username=me --remote_path=/models"
        flags = [*flags.split(), "--remote_model_name=uci.tar.gz", "--unpacked_filename=uci"]
        refused = once(tmp_path, *flags, "--ftp_password=wrong-sesame")
        assert (refused.returncode, "530" in refused.stderr, "sesame" in refused.stderr) == (1, True, False)
        monitor = launch(*flags, f"--ftp_password={PASSWORD}", "--interval=0.02", "--debug")
        monitor.expect("installed")
    monitor.expect("poll failed.*refused")
    assert view(target) == {"weights": "1"}
    announce(tmp_path / "ftp/models", tar({"uci/weights": "2"}), "uci.tar.gz")
    with ftp_server(tmp_path / "ftp", port):
        monitor.expect("installed")
    assert view(target) == {"weights": "2"}
    assert PASSWORD not in monitor.log


def test_ftp_resumes_and_then_idles_on_one_login_without_listing(launch, tmp_path, target):
    commands, polled = [], threading.Semaphore(0)

    class Flaky(DTPHandler):
        def send(self, data):
            if self.tot_bytes_sent > 100_000:
                self.close()  # and the control connection calls it a success
                self.cmd_channel.respond("226 Transfer complete.")
                return 0
            return super().send(data)

    class Handler(FTPHandler):
        dtp_handler, use_sendfile = Flaky, False

        def pre_process_command(self, line, cmd, arg):
            commands.append(line)
            if line == "RETR fluid_time_file":
                polled.release()
            super().pre_process_command(line, cmd, arg)

    files = {"weights": os.urandom(200_000).hex()}
    announce(tmp_path / "ftp", tar(files))
    with ftp_server(tmp_path / "ftp", handler=Handler) as port:
        monitor = launch(f"--remote_path=ftp://me:{PASSWORD}@127.0.0.1:{port}", "--interval=0.02")
        assert "installed" in monitor.expect("installed|failed")
        assert view(target) == files
        assert sum(command.startswith("REST") for command in commands) >= 2
        commands.clear()
        assert all(polled.acquire(timeout=30) for _ in range(6))
    assert {command.split()[0] for command in commands} == {"TYPE", "SIZE", "MDTM", "PASV", "RETR"}
    assert not any("model.tar" in command for command in commands)


def test_hadoop_idles_on_one_call_and_survives_outages(launch, tmp_path, target):
    store = hadoop_store(tmp_path / "hdfs")
    calls, fault = tmp_path / "hdfs.calls", tmp_path / "hdfs.fault"
    announce(store.root, tar({"weights": "1"}))
    flags = "--remote_path", store.url, *store.flags, "--interval=0.02", "--debug"
    monitor = launch(*flags, env=store.env)
    monitor.expect("installed")
    calls.write_text("")
    for _ in range(3):
        monitor.expect("up to date")
    login = f"-D fs.default.name=afs://cluster:9902 -D hadoop.job.ugi=me,{PASSWORD}"
    assert {call.partition(" ")[2] for call in calls.read_text().splitlines()} == {
        f"fs {login} -stat %Y %b %F /{FOLDER}/fluid_time_file"
    }

    fault.write_text("refuse")  # and repeat the command line, password included
    monitor.expect("poll failed.*Connection refused")
    assert PASSWORD not in monitor.log + read_report(target).error
    monitor.kill()

    fault.write_text("stall")
    monitor = launch(*flags, "--timeout=0.3", env=store.env)
    monitor.expect("poll failed.*timed out")
    while not (clients := psutil.Process(monitor.process.pid).children()):
        assert monitor.process.poll() is None
    monitor.kill()
    with suppress(psutil.NoSuchProcess):
        deadline = time.monotonic() + 30  # the stall is longer
        while clients[0].status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline, "the client outlived the monitor"
    assert view(target) == {"weights": "1"}


def test_an_empty_ftp_folder_that_is_reported_as_an_error(tmp_path):
    class Handler(FTPHandler):
        def ftp_NLST(self, path):
            self.respond("450 No files found")

    (tmp_path / "1").mkdir()
    with ftp_server(tmp_path, handler=Handler) as port:
        assert open_remote(Source(f"ftp://me:{PASSWORD}@127.0.0.1:{port}")).children("1") == []


def test_what_a_hadoop_client_prints_besides_is_no_part_of_a_file(tmp_path):
    client = write(
        tmp_path, {"hadoop": "#!/bin/sh\necho Welcome\n[ $2 = -cat ] && echo 123 || echo 1 4 file\n"}
    )
    (client / "hadoop").chmod(0o755)
    remote = open_remote(Source(f"afs://me:{PASSWORD}@cluster/ocr", hadoop_bin=str(client / "hadoop")))
    assert remote.locate("m.onnx") == "afs://cluster/ocr/m.onnx"  # as it goes into release.json
    with (
        pytest.raises(UpdateError, match="4 bytes, but 12 arrived"),
        download(remote, "m.onnx") as (_, chunks),
    ):
        list(chunks)


def test_no_shell_sees_a_hadoop_path(tmp_path, target):
    store = hadoop_store(tmp_path / "hdfs")
    name = "$(touch ran); touch ran"
    announce(store.root, tar({"weights": "1"}), name)
    assert fetch(store, tmp_path, "--remote_model_name", name).returncode == 0
    assert view(target) == {"weights": "1"}
    assert not (tmp_path / "ran").exists()


def test_a_mount_that_drops_out_is_an_outage(launch, tmp_path, target):
    announce(tmp_path / "mount", tar({"weights": "1"}))
    monitor = launch("--remote_path=./mount", "--interval=0.02")
    monitor.expect("installed")
    (tmp_path / "mount").rename(tmp_path / "gone")
    monitor.expect("poll failed: there is no folder")
    (tmp_path / "mount").mkdir()
    monitor.expect("waiting")
    (tmp_path / "gone").replace(tmp_path / "mount")
    monitor.expect("up to date")
    assert (view(target), monitor.log.count("installed")) == ({"weights": "1"}, 1)
