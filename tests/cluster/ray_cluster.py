"""A Ray cluster on loopback that aims nothing at any other address."""

import contextlib
import socket
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.program import PATIENCE, environment, run


class RayCluster:
    def __init__(self, home: Path) -> None:
        from ray.cluster_utils import Cluster  # only now: Ray reads the environment as it is imported

        self.home = home
        self.nodes = Cluster()
        self.nodes.add_node(
            **self._node(),
            include_dashboard=False,
            _system_config={"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000},
        )

    def add_node(self):
        return self.nodes.add_node(**self._node())

    def hotserve(self, *flags):
        return run("serving.cli", "ray", "--address", self.nodes.address, *flags)

    def servers(self) -> list[psutil.Process]:
        return [
            each for each in self.processes() if _command(each)[:1] in (["serve"], ["triton"], ["torchserve"])
        ]

    def monitors(self) -> list[psutil.Process]:
        return [each for each in self.processes() if _command(each)[:1] == ["monitor"]]

    def processes(self) -> list[psutil.Process]:
        """All that replicas have started, whoever their parent is by now."""
        folders = self.home / "state/hotserve/ray"
        return [
            each
            for each in psutil.process_iter(["cwd"])
            if Path(each.info["cwd"] or "/").is_relative_to(folders)
        ]

    @staticmethod
    def _node() -> dict:
        return {"node_ip_address": "127.0.0.1", "num_cpus": 2, "num_gpus": 0, "resources": {"TPU": 0}}


def _command(process: psutil.Process) -> list[str]:
    with contextlib.suppress(psutil.Error):
        if (words := process.cmdline())[1:3] == ["-m", "serving.cli"]:
            return words[3:]
    return []


@contextlib.contextmanager
def ray_cluster():
    with (
        tempfile.TemporaryDirectory(prefix="ray") as home,  # short, since it holds Unix sockets
        socket.socket() as refusing,
        pytest.MonkeyPatch.context() as patch,
    ):
        refusing.bind(("127.0.0.1", 0))
        # Without this file the head asks three clouds' metadata services, also with reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "XDG_STATE_HOME": f"{home}/state",
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            # With reporting off, the head still reports that it is off.
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{refusing.getsockname()[1]}",
            # On any system, this makes a node's address loopback, and not the one that routes to 8.8.8.8.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_enable_metrics_collection": "0",
            "RAY_agent_register_timeout_ms": str(PATIENCE * 1000),
        }
        for name, value in environment(variables).items():
            patch.setenv(name, value)
        cluster = RayCluster(Path(home))
        try:
            yield cluster
        finally:
            cluster.nodes.shutdown()
