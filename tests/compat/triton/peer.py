"""The real Triton and perf_analyzer. `python -m tests.compat.triton.peer` installs them."""

import contextlib
import os
import platform
import shutil
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

from tests.support.models import CACHE
from tests.support.old_python import building, conda_create, pip_install
from tests.support.program import PATIENCE
from tests.support.server import free_port, wait_until

ROOT = CACHE / "triton"

_PYTHON = ROOT / "python"
_SERVER = ROOT / "pytriton/pytriton/tritonserver"
_CONDA = ("python=3.11", "pip", "sysroot_linux-64=2.39", "libstdcxx")  # perf_analyzer needs glibc 2.38
_MODEL_PACKAGES = ("numpy==1.26.4", "onnxruntime==1.20.1")
_PYTRITON = "nvidia-pytriton==0.7.0"  # holds Triton 2.51.0, with the Python backend and no other
_PERF_ANALYZER = "perf-analyzer==2.60.0"


def install() -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        sys.exit("the comparison with Triton is set up only for Linux on x86-64")
    with building(ROOT, [str(ROOT), *_CONDA, *_MODEL_PACKAGES, _PYTRITON, _PERF_ANALYZER]) as needed:
        if needed:
            conda_create(_PYTHON, *_CONDA)
            pip_install(_PYTHON, "--no-compile", *_MODEL_PACKAGES)
            unpack = ("--no-deps", "--no-compile", "--only-binary=:all:", "--target")
            pip_install(_PYTHON, *unpack, ROOT / "pytriton", _PYTRITON)
            pip_install(_PYTHON, "--platform=manylinux_2_38_x86_64", *unpack, ROOT / "perf", _PERF_ANALYZER)
            stub = _SERVER / "python_backend_stubs/3.11/triton_python_backend_stub"
            Path(shutil.copy(stub, _SERVER / "backends/python")).chmod(0o755)
            (ROOT / "perf/perf_analyzer/bin/perf_analyzer").chmod(0o755)
            _link_cuda_runtime()


def _link_cuda_runtime() -> None:
    """perf_analyzer opens it even for system shared memory, and Triton's wheel has a copy."""
    (runtime,) = (ROOT / "pytriton/nvidia_pytriton.libs").glob("libcudart-*")
    (_PYTHON / "lib/libcudart.so").symlink_to(runtime)


def perf_analyzer(*flags) -> subprocess.CompletedProcess:
    glibc = _PYTHON / "x86_64-conda-linux-gnu/sysroot/lib64"
    command = [
        *(glibc / "ld-linux-x86-64.so.2", "--library-path"),
        f"{glibc}:{_PYTHON / 'lib'}:/usr/lib/x86_64-linux-gnu",
        *(ROOT / "perf/perf_analyzer/bin/perf_analyzer", *flags),
    ]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE)


class RealTriton:
    """On loopback, and ready once this is made. Its log goes to `log`."""

    def __init__(self, repository: Path, log: Path, *flags: str) -> None:
        self.port, self.grpc_port, self.metrics_port = free_port(), free_port(), free_port()
        self.log = log
        self._prefix = f"hotserve_peer_{os.getpid()}_{self.port}_"
        command = [
            _SERVER / "bin/tritonserver",
            f"--model-repository={repository}",
            f"--backend-directory={_SERVER / 'backends'}",
            f"--backend-config=python,shm-region-prefix-name={self._prefix}",
            "--allow-gpu-metrics=false",
            *flags,
        ]
        for name, port in {"http": self.port, "grpc": self.grpc_port, "metrics": self.metrics_port}.items():
            command += [f"--{name}-address=127.0.0.1", f"--{name}-port={port}"]
        variables = {
            "PATH": f"{_PYTHON / 'bin'}:{os.environ['PATH']}",  # selects the packages that models see
            "LD_LIBRARY_PATH": str(_PYTHON / "lib"),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        with log.open("w") as stream:
            self.process = subprocess.Popen(
                command, env=variables, stdout=stream, stderr=stream, process_group=0
            )
        try:
            wait_until(self._is_ready)
        except BaseException:
            self.stop()
            raise

    def _is_ready(self) -> bool:
        assert self.process.poll() is None, self.log.read_text()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://127.0.0.1:{self.port}/v2/health/ready", timeout=PATIENCE):
                return "Started Metrics Service" in self.log.read_text()
        except OSError:
            return False

    def stop(self) -> None:
        """Its models' processes and their shared memory can outlive it."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        for region in Path("/dev/shm").glob(f"{self._prefix}*"):
            region.unlink(missing_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        self.stop()


if __name__ == "__main__":
    install()
