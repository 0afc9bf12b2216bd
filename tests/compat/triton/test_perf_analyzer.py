"""perf_analyzer gets through a short measurement, with the server's statistics in it."""

import re

import pytest

from tests.compat.triton.peer import perf_analyzer

_MODES = {
    "http": ("-m", "addsub", "-b", 2),
    "http with JSON": ("-m", "scores", "--shape", "x:3", "--input-data=zero", "--output-tensor-format=json"),
    "http with shared memory": ("-m", "addsub", "--shared-memory=system"),
    "grpc": ("-m", "addsub", "--async"),
    "grpc with strings": ("-m", "info", "--string-data=hello"),
    "grpc with shared memory": ("-m", "addsub", "--shared-memory=system"),
    "grpc streaming": ("-m", "addsub", "--streaming"),
    "grpc streaming of sequences": ("-m", "total", "--streaming"),
    "grpc streaming of a decoupled model": (
        "-m",
        "repeat",
        "--streaming",
        "--shape",
        "values:2",
        "--input-data=zero",
    ),
}


@pytest.mark.parametrize("mode", _MODES)
def test_measurement(servers, mode):
    protocol = mode.split()[0]
    url = servers.ours.http_url if protocol == "http" else servers.ours.grpc_url
    result = perf_analyzer(
        "-i", protocol, "-u", url, "--concurrency-range=2", "--request-count=200", *_MODES[mode]
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"Successful request count: (\d+)", result.stdout)[1]) >= 100
    assert float(re.search(r"Throughput: ([\d.]+)", result.stdout)[1]) > 0
