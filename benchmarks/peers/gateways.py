"""How much of grpcio's own speed a gateway keeps, and what a second gateway adds."""

import contextlib
import time
from collections.abc import Iterator

from tritonclient.grpc import service_pb2

from benchmarks.peers import models
from benchmarks.peers.compare import Bench, Result
from benchmarks.peers.loads import Row
from benchmarks.peers.ratios import SMALL_GRPC
from benchmarks.peers.servers import Contender, TritonPair
from tests.support.program import PROJECT, Program
from tests.support.server import free_port

_GRPCIO = "--grpc-transport=grpcio"


class _AgainstBareGrpcio(TritonPair):
    peer_name = "grpcio"

    @contextlib.contextmanager
    def start_peer(self, settings: str) -> Iterator[Contender]:
        answer = models.FLOATS_ANSWER["y"]
        reply = service_pb2.ModelInferResponse(
            outputs=[{"name": "y", "datatype": "FP32", "shape": answer.shape}],
            raw_output_contents=[answer.tobytes()],
        )
        port, launched = free_port(), time.monotonic()
        program = Program("benchmarks.peers.bare_grpc", [port, reply.SerializeToString().hex()], PROJECT)
        try:
            program.expect("listening")
            yield Contender(program.process.pid, 0, port, launched)
        finally:
            program.kill()


class _AgainstOurselves(TritonPair):
    peer_name = "hotserve"

    def start_peer(self, settings: str) -> contextlib.AbstractContextManager[Contender]:
        return self.ours([_GRPCIO, settings])


def measure(bench: Bench) -> list[Result]:
    one = Row("grpcio, 1 gateway", [SMALL_GRPC], target=0.8, our_flags=(_GRPCIO, "--gateways=1"))
    two = Row("grpcio, 2 gateways", [SMALL_GRPC], our_flags=(_GRPCIO, "--gateways=2"))
    return [
        *bench.compare(_AgainstBareGrpcio(models.linear, ["a bare asyncio echo"]), [one]),
        *bench.compare(_AgainstOurselves(models.linear, ["--gateways=1"]), [two]),
    ]
