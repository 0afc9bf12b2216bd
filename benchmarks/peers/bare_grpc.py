"""The least that a grpcio asyncio server can do. Takes a port, and its reply to every ModelInfer in hex."""

import sys

import grpc
import uvloop


async def _serve(port: str, reply: bytes) -> None:
    async def answer(request: bytes, context: object) -> bytes:
        return reply

    server = grpc.aio.server()
    methods = {"ModelInfer": grpc.unary_unary_rpc_method_handler(answer)}
    server.add_registered_method_handlers("inference.GRPCInferenceService", methods)
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    print("listening", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(_serve(sys.argv[1], bytes.fromhex(sys.argv[2])))
