"""The classes that a pipeline's script subclasses. Their hooks run only in workers."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from serving.dialects.paddle.pipeline.channel import ChannelData, ChannelDataErrcode, ChannelDataType, Data
from serving.dialects.paddle.pipeline.messages import printed, read_tensor
from serving.dialects.paddle.pipeline.plan import READER
from serving.dialects.paddle.proto import pipeline_service_pb2 as pb

_numbers = itertools.count()


class LocalServiceHandler:
    """A `local_service_conf`, given in code."""

    def __init__(self, model_config: str, client_type: str = "local_predictor", **settings: Any) -> None:
        if "fetch_names" in settings:
            settings["fetch_list"] = settings.pop("fetch_names")
        self.settings = {"model_config": model_config, "client_type": client_type, **settings}


class Op:
    """One step. An argument that is given counts for more than the config's setting of that name."""

    client: Any = None  # in a worker, if it has a model: `predict(feed, fetch, batch, log_id)`
    concurrency_idx = 0

    def __init__(
        self,
        name: str | None = None,
        input_ops: "Sequence[Op] | Op | None" = (),
        server_endpoints: Sequence[str] | None = None,
        fetch_list: Sequence[str] | None = None,
        client_config: str | None = None,
        client_type: str | None = None,
        concurrency: int | None = None,
        timeout: float | None = None,
        retry: int | None = None,
        batch_size: int | None = None,
        auto_batching_timeout: float | None = None,
        local_service_handler: LocalServiceHandler | None = None,
        jump_to_ops: "Sequence[Op] | Op | None" = (),
    ) -> None:
        self.name = f"Op{next(_numbers)}" if name is None else name
        self.concurrency = concurrency
        self.set_input_ops(input_ops)
        self.set_jump_to_ops(jump_to_ops)
        self._fetch_names = fetch_list
        self._given_settings = {
            "server_endpoints": server_endpoints,
            "fetch_list": fetch_list,
            "client_config": client_config,
            "client_type": client_type,
            "concurrency": concurrency,
            "timeout": timeout,
            "retry": retry or None,
            "batch_size": batch_size,
            "auto_batching_timeout": auto_batching_timeout,
            "local_service_conf": local_service_handler and local_service_handler.settings,
        }

    def set_input_ops(self, ops: "Sequence[Op] | Op | None") -> None:
        self._input_ops = _listed(ops)

    def get_input_ops(self) -> "list[Op]":
        return self._input_ops

    def set_jump_to_ops(self, ops: "Sequence[Op] | Op | None") -> None:
        self._jump_to_ops = _listed(ops)

    def get_jump_to_ops(self) -> "list[Op]":
        return self._jump_to_ops

    def init_op(self) -> None:
        """Called once in each of its workers."""

    def preprocess(self, input_dicts: dict[str, Data], data_id: int = 0, log_id: int = 0) -> tuple[Any, ...]:
        """Returns a feed or a list of them, whether to skip the model, an error code and a message."""
        if len(input_dicts) != 1:
            raise NotImplementedError("an op with several input_ops must override preprocess")
        (feed,) = input_dicts.values()
        return feed, False, None, ""

    def process(self, feed_batch: list[Data], typical_logid: int = 0) -> tuple[Any, ...]:
        """Returns the model's outputs for the one feed in the list, an error code and a message."""
        outputs = self.client.predict(feed_batch[0], self._fetch_names, batch=True, log_id=typical_logid)
        return outputs, ChannelDataErrcode.OK.value, ""

    def postprocess(
        self, input_dicts: dict[str, Data], fetch_dict: Any, data_id: int = 0, log_id: int = 0
    ) -> tuple[Any, ...]:
        """Returns a dict, an error code and a message."""
        return fetch_dict if isinstance(fetch_dict, dict) else {}, None, ""

    def check_jumping(self, input_data: dict[int, Data]) -> bool:
        """Whether this result, which is keyed by its `data_id`, goes straight to the `jump_to_ops`."""
        return False


def _listed(ops: Sequence[Op] | Op | None) -> list[Op]:
    listed = list(ops) if isinstance(ops, Sequence) else [] if ops is None else [ops]
    if not all(isinstance(op, Op) for op in listed):
        raise TypeError(f"input_ops and jump_to_ops take Op objects, not {ops!r}")
    return listed


class RequestOp(Op):
    def __init__(self) -> None:
        super().__init__(READER)

    def proto_tensor_2_numpy(self, tensor: pb.Tensor) -> tuple[Any, Any]:
        return read_tensor(tensor), np.array(tensor.lod, "int32") if tensor.lod else None

    def unpack_request_package(self, request: pb.Request) -> tuple[Any, ...]:
        """Returns a dict, the log id, an error code and a message."""
        if len(request.value) < len(request.key):
            raise ValueError(f"the request has {len(request.key)} keys and {len(request.value)} values")
        data: Data = dict(zip(request.key, request.value, strict=False))
        for tensor in request.tensors:
            data[tensor.name], lod = self.proto_tensor_2_numpy(tensor)
            if lod is not None:
                data[f"{tensor.name}.lod"] = lod
        return data, request.logid, None, ""


class ResponseOp(Op):
    def __init__(self, input_ops: Sequence[Op] | Op) -> None:
        super().__init__(READER, input_ops)

    def pack_response_package(self, channeldata: ChannelData) -> pb.Response:
        if channeldata.error_code == ChannelDataErrcode.PRODUCT_ERROR.value:
            return pb.Response(err_no=channeldata.prod_error_code, err_msg=channeldata.prod_error_info)
        if channeldata.error_code:
            return pb.Response(err_no=channeldata.error_code, err_msg=channeldata.error_info)
        data = channeldata.parse()
        if channeldata.datatype == ChannelDataType.CHANNEL_NPDATA.value:
            return pb.Response(key=data, value=map(printed, data.values()))
        for name, value in data.items():
            if not isinstance(value, str):
                return pb.Response(
                    err_no=ChannelDataErrcode.TYPE_ERROR.value,
                    err_msg=f"the last op's values must be all strings or all arrays, "
                    f"and {name!r} is {type(value).__name__}",
                )
        return pb.Response(key=data, value=data.values())
