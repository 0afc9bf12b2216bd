"""In place of `paddle_serving_server.pipeline.proto`."""

from serving.dialects.paddle.proto import pipeline_service_pb2 as pipeline_service_pb2
