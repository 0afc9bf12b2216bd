"""What models import as `triton_python_backend_utils`. Only a worker that hosts one gives it that name."""

# ruff: noqa: F401
from typing import Any

from serving.dialects.triton.python_backend import request, sender
from serving.dialects.triton.python_backend.auto_complete import ModelConfig
from serving.dialects.triton.python_backend.bls import ResponseIterator
from serving.dialects.triton.python_backend.context import context
from serving.dialects.triton.python_backend.control import is_model_ready, load_model, unload_model
from serving.dialects.triton.python_backend.datatypes import (
    TRITON_STRING_TO_NUMPY,
    deserialize_bytes_tensor,
    numpy_to_triton_type,
    serialize_byte_tensor,
    triton_string_to_numpy,
    triton_to_numpy_type,
)
from serving.dialects.triton.python_backend.errors import TritonError, TritonModelException
from serving.dialects.triton.python_backend.logger import Logger
from serving.dialects.triton.python_backend.metrics import Metric, MetricFamily
from serving.dialects.triton.python_backend.request import InferenceRequest, InferenceTrace, PreferredMemory
from serving.dialects.triton.python_backend.response import InferenceResponse
from serving.dialects.triton.python_backend.sender import InferenceResponseSender
from serving.dialects.triton.python_backend.tensor import Tensor

TRITONSERVER_RESPONSE_COMPLETE_FINAL = sender.RESPONSE_COMPLETE_FINAL
TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = request.SEQUENCE_START
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = request.SEQUENCE_END
TRITONSERVER_REQUEST_RELEASE_ALL = request.RELEASE_ALL
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = request.RELEASE_RESCHEDULE
TRITONSERVER_MEMORY_CPU = request.MEMORY_CPU
TRITONSERVER_MEMORY_GPU = request.MEMORY_GPU

_Json = dict[str, Any]


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | None:
    return _tensor_named(inference_request.inputs(), name)


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    return _tensor_named(inference_response.output_tensors(), name)


def get_input_config_by_name(model_config: _Json, name: str) -> _Json | None:
    return next((each for each in model_config.get("input", ()) if each["name"] == name), None)


def get_output_config_by_name(model_config: _Json, name: str) -> _Json | None:
    return next((each for each in model_config.get("output", ()) if each["name"] == name), None)


def using_decoupled_model_transaction_policy(model_config: _Json) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))


def get_model_dir() -> str:
    return str(context.version_folder)


def _tensor_named(tensors: list[Tensor], name: str) -> Tensor | None:
    for tensor in tensors:
        if tensor.name() == name:
            return tensor
    return None
