"""Times the fetch and unpack of a large tar from nginx on loopback, against `wget` then `tar x`.

python -m benchmarks.fetch [--megabytes 1000] [--runs 5] [--folder DIR]

The monitor's time is that of a whole `--once` process, and includes putting the release safely on the
disk. `wget` and `tar` leave it in the page cache, so they are also timed with a `sync` of their result.
"""

import argparse
import hashlib
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from monitor.manifest import Manifest
from tests.remotes.nginx import Nginx
from tests.support.program import environment

SMALL_FILES = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument(
        "--folder", type=Path, default=".", help="on the disk to measure; needs 3 times the size"
    )
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="fetch-benchmark-", dir=flags.folder) as scratch:
        home = Path(scratch).absolute()
        weights_size = make_release(home / "remote", flags.megabytes)
        with Nginx(home / "remote", home / "nginx") as nginx:
            subjects = commands(nginx.url)
            results = {name: [] for name in subjects}
            for _ in range(flags.runs):  # alternating, so that a busy minute costs all of them alike
                for name, command in subjects.items():
                    results[name].append(measure(command, home / "work", weights_size))
    print(f"{flags.megabytes} MB, {flags.runs} runs, {os.cpu_count()} cores\n")
    print("| | Median, s | Range, s | CPU, s | Peak memory, MB |\n|---|---|---|---|---|")
    for name, runs in results.items():
        seconds, cpu, memory = zip(*runs, strict=True)
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(
            f"| {name} | {statistics.median(seconds):.2f} | {spread} "
            f"| {statistics.median(cpu):.2f} | {max(memory):.0f} |"
        )


def make_release(remote: Path, megabytes: int) -> int:
    """One tar, with a plain donefile and with one that holds its digest. Returns the weights' size."""
    model = remote / "model"
    model.mkdir(parents=True)
    with (model / "weights").open("wb") as weights:
        for _ in range(megabytes):
            weights.write(os.urandom(10**6))
    for number in range(SMALL_FILES):
        (model / f"small-{number}").write_bytes(os.urandom(4000))
    subprocess.run(["tar", "-cf", "model.tar", "--remove-files", "model"], cwd=remote, check=True)
    with (remote / "model.tar").open("rb") as tar:
        sha256 = hashlib.file_digest(tar, "sha256").hexdigest()
        manifest = Manifest(format=1, name="model.tar", sha256=sha256, size=tar.tell())
    (remote / "with_digest").write_bytes(manifest.encode())
    (remote / "fluid_time_file").touch()
    os.utime(remote / "fluid_time_file", (1e9, 1e9))  # a monitor waits out the second of a fresh touch
    return megabytes * 10**6


def commands(url: str) -> dict[str, str]:
    by_hand = f"wget -q {url}/model.tar && tar xf model.tar"
    monitor = f"{shlex.quote(sys.executable)} -m serving.monitor --once --remote_path {url} --local_path ."
    return {
        "`wget`, `tar x`": by_hand,
        "`wget`, `tar x`, `sync`": f"{by_hand} && rm model.tar && sync model/*",
        "The monitor": monitor,
        "The monitor, with a digest": f"{monitor} --remote_donefile_name with_digest",
    }


def measure(command: str, work: Path, weights_size: int) -> tuple[float, float, float]:
    """Seconds, CPU seconds, and the peak of any one process in MB, which starts at the size of this one."""
    work.mkdir()
    os.sync()  # nobody pays for the writes of the run before
    start = time.perf_counter()
    process = subprocess.Popen(command, shell=True, cwd=work, env=environment(), stderr=subprocess.PIPE)
    log = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status or (work / "model/weights").stat().st_size != weights_size:
        raise SystemExit(f"{command} failed: {log.decode()}")
    shutil.rmtree(work)
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    main()
