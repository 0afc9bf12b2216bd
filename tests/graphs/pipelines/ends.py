"""A RequestOp and a ResponseOp of the script's own, around a batching op and one with a remote model."""

import os

import numpy as np

from serving.pipeline import Op, PipelineServer, RequestOp, ResponseOp
from serving.pipeline.proto import pipeline_service_pb2


class Read(RequestOp):
    def init_op(self):
        self.pid = os.getpid()

    def unpack_request_package(self, request):
        rows = np.array([[float(value)] * 13 for value in request.value], "float32")
        return {"x": rows, "reader": np.full(len(rows), self.pid)}, request.logid, None, ""


class Batched(Op):
    def process(self, feed_batch, typical_logid):
        (feed,) = feed_batch
        fetched = self.client.predict(feed=feed, fetch=["cost"], batch=True)
        return {**fetched, "reader": feed["reader"], "rows": np.full(len(feed["x"]), len(feed["x"]))}, 0, ""


class Join(Op):
    def preprocess(self, input_dicts, data_id, log_id):
        return input_dicts["near"] | input_dicts["far"], False, None, ""


class Respond(ResponseOp):
    def pack_response_package(self, channeldata):
        if channeldata.error_code:
            return pipeline_service_pb2.Response(err_no=60, err_msg=f"sorry: {channeldata.error_code}")
        data = channeldata.parse()
        values = [" ".join(f"{number:.1f}" for number in array.flat) for array in data.values()]
        return pipeline_service_pb2.Response(key=data, value=values)


if __name__ == "__main__":
    read = Read()
    near = Batched("near", [read], batch_size=2, auto_batching_timeout=600_000)
    server = PipelineServer()
    server.set_response_op(Respond([Join("join", [near, Op("far", [read])])]))
    server.prepare_server("config.yml")
    server.run_server()
