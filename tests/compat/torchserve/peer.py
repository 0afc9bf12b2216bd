"""The real TorchServe. `python -m tests.compat.torchserve.peer` installs it, and `Peer` runs it.

Its environment has its own copy of the release, and borrows torch and the rest from the project's.
"""

import contextlib
import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import psutil

from tests.support.models import CACHE
from tests.support.old_python import building, pip_install, require
from tests.support.server import wait_until
from tests.support.torchserve import Client

RELEASE = "torchserve==0.12.0"
ROOT = CACHE / "torchserve"

# Its BaseHandler would import OpenVINO, which takes seconds and reports its use.
_HIDE = "import sys; sys.modules['openvino'] = sys.modules['openvino_telemetry'] = None"


def build() -> None:
    require("java", "to run the real TorchServe")
    borrowed = sysconfig.get_path("purelib")
    with building(ROOT, [str(ROOT), RELEASE, borrowed, _HIDE]) as needed:
        if needed:
            venv.create(ROOT, with_pip=True, symlinks=True)
            pip_install(ROOT, "--no-deps", RELEASE)
            packages = Path(sysconfig.get_path("purelib", vars={"base": ROOT}))
            (packages / "project.pth").write_text(f"{borrowed}\n{_HIDE}\n")


class Peer(Client):
    """It serves `home`/store. On return it answers /ping, and its models may still be loading."""

    def __init__(self, home: Path, *flags, **properties) -> None:
        super().__init__()
        build()
        self.store, self.log = home / "store", home / "peer.log"
        for folder in (self.store, home / "tmp"):
            folder.mkdir(parents=True, exist_ok=True)
        config = self.properties(home / "ts.properties", **properties)
        variables = {
            "PATH": f"{ROOT / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "ORT_DISABLE_TELEMETRY": "1",
            **dict.fromkeys(("TMPDIR", "TEMP"), str(home / "tmp")),
        }
        command = [ROOT / "bin/torchserve", "--start", "--foreground", "--ncs", "--model-store", "store"]
        with self.log.open("wb") as log:
            self.process = psutil.Popen(
                [*command, "--ts-config", config, *flags],
                cwd=home,
                env=os.environ | variables,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        try:
            wait_until(self._answers)
        except BaseException:
            self.kill()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        self.kill()

    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def kill(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in self.processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()

    def _answers(self) -> bool:
        assert self.process.poll() is None, self.log.read_text()
        with contextlib.suppress(OSError):
            return bool(self.send("inference", "GET", "/ping") and self.send("metrics", "GET", "/metrics"))
        return False


if __name__ == "__main__":
    build()
