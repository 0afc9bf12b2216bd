"""grpcio, grpc-java and perf_analyzer at once against the native gRPC transport, with 64 MB messages,
streams, deadlines, cancellations and keepalive pings. It needs the jar that `make test-slow` builds.
"""

import argparse
import itertools
import re
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import psutil
from tritonclient.grpc import service_pb2 as pb
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from tests.compat.triton import peer
from tests.support.program import PROJECT
from tests.support.server import wait_until
from tests.support.triton import TritonServer, write_python_model

CONFIG = """backend: "python"
input { name: "x" data_type: TYPE_UINT8 dims: -1 } output { name: "y" data_type: TYPE_UINT8 dims: -1 }"""
CODE = """
import time
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        while %s and not requests[0].is_cancelled():
            time.sleep(0.002)
        return [pb.InferenceResponse([pb.Tensor("y", each.inputs()[0].as_numpy())]) for each in requests]
"""
OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.enable_retries": 0,
    "grpc.enable_http_proxy": 0,
    "grpc.keepalive_time_ms": 100,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
}
RANDOM = np.random.default_rng(0)
LARGE = RANDOM.bytes(64 << 20)


def request(data: bytes, model: str = "echo") -> pb.ModelInferRequest:
    inputs = [{"name": "x", "datatype": "UINT8", "shape": [len(data)]}]
    return pb.ModelInferRequest(model_name=model, inputs=inputs, raw_input_contents=[data])


def any_size() -> bytes:
    start = RANDOM.integers(1 << 20)
    return LARGE[start : start + int(2 ** RANDOM.uniform(0, 21))]


def large(stub) -> None:
    assert stub.ModelInfer(request(LARGE)).raw_output_contents[0] == LARGE


def unary(stub) -> None:
    data, compression = any_size(), RANDOM.choice([None, grpc.Compression.Gzip, grpc.Compression.Deflate])
    assert stub.ModelInfer(request(data), compression=compression).raw_output_contents[0] == data


def stream(stub) -> None:
    sent = [any_size() for _ in range(50)]
    replies = stub.ModelStreamInfer(map(request, sent))
    assert [reply.infer_response.raw_output_contents[0] for reply in replies] == sent


def deadline(stub) -> None:
    call = stub.ModelInfer.future(request(b"x", "endless"), timeout=0.03)
    assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED, call.details()


def cancellation(stub) -> None:
    calls = [stub.ModelInfer.future(request(b"x", "endless")) for _ in range(30)]
    calls.append(stub.ModelInfer.future(request(LARGE[: 16 << 20])))
    calls.append(unread := stub.ModelStreamInfer(itertools.repeat(request(LARGE[: 1 << 18]), 100)))
    next(unread)
    for call in calls:
        call.cancel()


def repeat(step: Callable, stub, seconds: float) -> str:
    end, rounds = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        step(stub)
        rounds += 1
    return f"{rounds} rounds"


def java(server: TritonServer, folder: Path, seconds: float) -> str:
    folder.mkdir()
    for name, data in {"large": LARGE, "small": LARGE[:100]}.items():
        (folder / name).write_bytes(request(data).SerializeToString())
        (folder / f"{name}.ending").write_bytes(data)
    (folder / "endless").write_bytes(request(b"x", "endless").SerializeToString())
    jar, source = (
        next(PROJECT.glob("clients/java/target/*-all.jar")),
        Path(__file__).with_name("GrpcSoak.java"),
    )
    command = ["java", "-cp", jar, source, server.grpc_url, folder, str(int(seconds))]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def analyzer(server: TritonServer, seconds: float) -> str:
    end, requests = time.monotonic() + seconds, 0
    for mode in itertools.cycle([(), ("--streaming",), ("--async",)]):
        if time.monotonic() > end:
            break
        flags = ("-m", "echo", "-i", "grpc", "-u", server.grpc_url, "--shape", "x:1000", *mode)
        done = peer.perf_analyzer(*flags, "--concurrency-range", 8, "--request-count", 200)
        assert done.returncode == 0, done.stdout + done.stderr
        requests += int(re.search(r"Request count: (\d+)", done.stdout)[1])
    return f"{requests} requests"


def main() -> None:
    parser = argparse.ArgumentParser("python -m tests.soak.grpc_clients", description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    seconds = parser.parse_args().seconds
    peer.install()
    with tempfile.TemporaryDirectory(prefix="hotserve-soak-") as scratch:
        home = Path(scratch)
        for name, waits in {"echo": False, "endless": True}.items():
            write_python_model(home / "models", name, CONFIG, CODE % waits)
        with (
            TritonServer(home / "models", home, "--grpc-transport=native", "--gateways=1") as server,
            grpc.insecure_channel(server.wait_until_started().grpc_url, list(OPTIONS.items())) as channel,
            ThreadPoolExecutor(8) as threads,
        ):
            gateway, stub = (
                psutil.Process(*server.status()["gateway_pids"]),
                GRPCInferenceServiceStub(channel),
            )
            steps = (large, unary, stream, deadline, cancellation)
            outcomes = {
                f"grpcio, {step.__name__}": threads.submit(repeat, step, stub, seconds) for step in steps
            }
            outcomes["grpc-java"] = threads.submit(java, server, home / "java", seconds)
            outcomes["perf_analyzer"] = threads.submit(analyzer, server, seconds)
            report = [f"{client}: {outcome.result()}" for client, outcome in outcomes.items()]
            wait_until(lambda: 'pending_request_count{model="endless",version="1"} 0' in metrics(server))
            large(stub)  # so nothing has leaked that it needs
            assert gateway.is_running() and "Traceback" not in server.log
            report.append(f"the gateway ends with {gateway.memory_full_info().uss >> 20} MiB of its own")
    print(*report, sep="\n")


def metrics(server: TritonServer) -> str:
    with urllib.request.urlopen(f"http://127.0.0.1:{server.metrics_port}/metrics") as page:
        return page.read().decode()


main()
