"""PipelineService's Python client, with the calls of Paddle Serving's."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import grpc
import numpy as np

from serving.dialects.paddle.pipeline.messages import SERVICE, printed, write_tensor
from serving.dialects.paddle.pipeline.models import LOD
from serving.dialects.paddle.proto import pipeline_service_pb2 as pb

_OPTIONS = (("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1))


class PipelineClient:
    """Threads may share one. Several endpoints take turns."""

    def connect(self, endpoints: Sequence[str] | str) -> None:
        endpoints = [endpoints] if isinstance(endpoints, str) else endpoints
        if not endpoints:
            raise ValueError("connect needs an endpoint")
        self._channels = [grpc.insecure_channel(endpoint, _OPTIONS) for endpoint in endpoints]
        path = f"/{SERVICE.full_name}/inference"
        self._methods = itertools.cycle(
            [
                each.unary_unary(path, pb.Request.SerializeToString, pb.Response.FromString)
                for each in self._channels
            ]
        )

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    def predict(
        self,
        feed_dict: Mapping[str, Any],
        fetch: Sequence[str] | None = None,
        asyn: bool = False,
        pack_tensor_format: bool = False,
        use_tensor_bytes: bool = False,
        profile: bool = False,
        log_id: int = 0,
    ) -> Any:
        """The Response, or with `asyn` a future of it. The protocol has no place for `fetch`."""
        feed = dict(feed_dict)
        fed_log_id = int(feed.pop("logid", 0))
        request = pb.Request(logid=log_id or fed_log_id, clientip=feed.pop("clientip", ""))
        for key, value in feed.items():
            if pack_tensor_format and key.endswith(LOD):
                continue
            if isinstance(value, list):
                value = np.array(value)
            if not isinstance(value, str | np.ndarray):
                raise TypeError(f"{key!r} is {type(value).__name__}; give a str, a list or an array")
            if pack_tensor_format:
                request.tensors.append(write_tensor(key, value, use_tensor_bytes))
                request.tensors[-1].lod.extend(feed.get(key + LOD, ()))
            else:
                request.key.append(key)
                request.value.append(value if isinstance(value, str) else printed(value))
        if profile:
            request.key.append("pipeline.profile")
            request.value.append("1")
        method = next(self._methods)
        return method.future(request) if asyn else method(request)
