"""Runs a rendered pod's containers with bubblewrap, in place of a kubelet and the image.

Each has its own processes and mounts, the pod's user, and a read-only root.
"""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import psutil
import requests

from tests.cluster.tools import tool
from tests.support.program import PATIENCE, PROJECT
from tests.support.server import wait_until

_HOME = "/var/lib/hotserve"  # as in the Dockerfile
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/sys", "/etc/ld.so.cache", "/etc/hosts")


class Pod:
    def __init__(self, objects: dict[str, dict], secrets: dict[str, dict[str, bytes]], home: Path) -> None:
        self.spec = objects["Deployment"]["spec"]["template"]["spec"]
        self._containers = {each["name"]: each for each in self.spec["containers"]}
        self._secrets, self._home = secrets, home
        self._running: dict[str, subprocess.Popen] = {}
        self.volumes = {each["name"]: self._make(each, objects) for each in self.spec["volumes"]}
        self.ports = {each["name"]: each["containerPort"] for each in self._containers["server"]["ports"]}

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        for name, process in self._running.items():
            if process.poll() is None:
                with contextlib.suppress(psutil.Error, ValueError):  # it has just ended
                    self.process(name).kill()
            process.wait()
            print(self.log(name))

    def start(self) -> None:
        for container in self.spec.get("initContainers", ()):
            assert self._run(container).wait(PATIENCE) == 0
        for container in self._containers.values():
            self._run(container)
        wait_until(lambda: self._running["server"].poll() is not None or self.passes("startupProbe"))
        assert self._running["server"].poll() is None

    def passes(self, probe: str) -> bool:
        get = self._containers["server"][probe]["httpGet"]
        try:
            # Not 127.0.0.1, since a kubelet cannot reach what listens only there.
            return requests.get(
                f"http://127.0.0.2:{self.ports[get['port']]}{get['path']}", timeout=PATIENCE
            ).ok
        except requests.ConnectionError:
            return False

    def process(self, name: str) -> psutil.Process:
        (first,) = psutil.Process(self._running[name].pid).children()
        return first

    def stop(self) -> None:
        for name in self._containers:
            self.process(name).terminate()

    def statuses(self) -> set[int]:
        return {
            process.wait(self.spec["terminationGracePeriodSeconds"]) for process in self._running.values()
        }

    def log(self, name: str) -> str:
        return (self._home / f"{name}.log").read_text()

    def _make(self, volume: dict, objects: dict[str, dict]) -> Path:
        if "hostPath" in volume:
            return Path(volume["hostPath"]["path"])
        (folder := self._home / volume["name"]).mkdir()
        folder.chmod(0o777)
        files = {}
        if "secret" in volume:
            files = self._secrets[volume["secret"]["secretName"]]
        elif "configMap" in volume:
            assert volume["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]
            files = {name: text.encode() for name, text in objects["ConfigMap"]["data"].items()}
        for name, content in files.items():
            (folder / name).write_bytes(content)
        return folder

    def _run(self, container: dict) -> subprocess.Popen:
        assert container["securityContext"]["readOnlyRootFilesystem"]
        command = [tool("bwrap"), "--unshare-pid", "--as-pid-1"]
        command += ["--proc", "/proc", "--dev", "/dev", "--dir", _HOME, "--chdir", _HOME]
        for mount in container["volumeMounts"]:
            command += ["--dir", mount["mountPath"], "--ro-bind" if mount.get("readOnly") else "--bind"]
            command += [self.volumes[mount["name"]], mount["mountPath"]]
        # After the volumes, since the checkout may lie under one, as under /tmp.
        for path in (*_SYSTEM, sys.base_prefix, sys.prefix, PROJECT / "serving", PROJECT / "monitor"):
            command += ["--dir", Path(path).parent, "--ro-bind-try", path, path]
        command += ["--remount-ro", "/"]
        if os.geteuid() == 0:
            user = self.spec["securityContext"]
            command += ["setpriv", f"--reuid={user['runAsUser']}", f"--regid={user['runAsGroup']}"]
            command += ["--clear-groups", "--inh-caps=-all"]
        variables = {"PATH": f"{sys.prefix}/bin:/usr/bin:/bin", "HOME": _HOME, "PYTHONPATH": str(PROJECT)}
        for source in container.get("envFrom", ()):
            variables |= self._secrets[source["secretRef"]["name"]]
        with (self._home / f"{container['name']}.log").open("w") as log:
            command += [*container["command"], *container["args"]]
            process = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
        self._running[container["name"]] = process
        return process
