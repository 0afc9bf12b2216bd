"""Plain servers that follow one donefile, behind deploy/haproxy.cfg as it is."""

import contextlib
from pathlib import Path

from tests.cluster.releases import PacedLoad, publish
from tests.cluster.tools import tool
from tests.remotes.daemon import Daemon
from tests.support.program import PROJECT, Program
from tests.support.server import Server, wait_until

FRONT = 9393
PORTS = (9401, 9402, 9403, 9404)


class Host:
    """A machine's monitor and server."""

    def __init__(self, port: int, store: Path, running: contextlib.ExitStack) -> None:
        self._port, self._running = port, running
        self._home = store.with_name(str(port))
        self._home.mkdir()
        monitor = Program("serving.monitor", ["--remote_path", store, "--interval", 0.3], self._home)
        running.callback(monitor.kill)
        monitor.expect("installed")
        self.start()

    def start(self) -> None:
        flags = "--stop_delay", 3, "--engine", "onnxruntime"
        self.server = self._running.enter_context(Server("deploy_model", self._home, *flags, port=self._port))

    def wait_for_traffic(self) -> None:
        before = self._answers()
        wait_until(lambda: self._answers() > before + 10)

    def _answers(self) -> int:
        return self.server.status()["counters"]["succeeded"]


def test_servers_reach_one_version_and_a_rolling_restart_loses_nothing(tmp_path):
    command = [tool("haproxy"), "-db", "-f", PROJECT / "deploy/haproxy.cfg"]
    publish("serve", store := tmp_path / "store", 1)
    with contextlib.ExitStack() as running:
        hosts = [Host(port, store, running) for port in PORTS[:3]]
        (old,) = {host.server.next_live() for host in hosts}
        haproxy = running.enter_context(Daemon(command, FRONT, tmp_path / "haproxy"))
        running.callback(lambda: print(haproxy.log.read_text()))
        with PacedLoad(FRONT, clients=6) as load:
            publish("serve", store, 2)
            (new,) = {host.server.next_live() for host in hosts}
            hosts.append(Host(PORTS[3], store, running))
            assert hosts[3].server.next_live() == new

            for host in hosts[:3]:
                host.wait_for_traffic()
                host.server.process.terminate()
                assert host.server.wait() == 0
                host.start()
                assert host.server.next_live() == new
            for host in hosts:
                host.wait_for_traffic()
            load.wait_for_more()
    assert load.failures == []
    assert load.biases == {old: {1}, new: {2}}
