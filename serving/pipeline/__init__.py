"""Paddle Serving's Python Pipeline. A script changes only its imports, to this package."""

from serving.dialects.paddle.pipeline.ops import LocalServiceHandler, Op, RequestOp, ResponseOp
from serving.pipeline.channel import (
    ChannelData,
    ChannelDataErrcode,
    ChannelDataType,
    CustomException,
    CustomExceptionCode,
    ProductErrCode,
)
from serving.pipeline.client import PipelineClient
from serving.pipeline.proto import pipeline_service_pb2
from serving.pipeline.server import PipelineServer, WebService

__all__ = [
    "ChannelData",
    "ChannelDataErrcode",
    "ChannelDataType",
    "CustomException",
    "CustomExceptionCode",
    "LocalServiceHandler",
    "Op",
    "PipelineClient",
    "PipelineServer",
    "ProductErrCode",
    "RequestOp",
    "ResponseOp",
    "WebService",
    "pipeline_service_pb2",
]
