"""The config as a model's `auto_complete_config` sees it."""

import json
from typing import Any

from google.protobuf import json_format
from tritonclient.grpc import model_config_pb2

from serving.dialects.triton.config_json import config_to_dict
from serving.dialects.triton.python_backend.datatypes import TRITON_STRING_TO_NUMPY

_REQUIRED = {"name", "data_type", "dims"}
_SCHEDULERS = ("sequence_batching", "ensemble_scheduling")


class ModelConfig:
    """A model may add to what config.pbtxt says, and never contradict it."""

    def __init__(self, model_config_json: str) -> None:
        self._model_config: dict[str, Any] = json.loads(model_config_json)

    def __str__(self) -> str:
        return json.dumps(self._model_config)

    def as_dict(self) -> dict[str, Any]:
        return self._model_config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        if (configured := self._model_config["max_batch_size"]) > max_batch_size:
            raise ValueError(
                f"the config has max_batch_size {configured}, but the model takes at most {max_batch_size}"
            )
        self._model_config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        for scheduler in _SCHEDULERS:
            if scheduler in self._model_config:
                raise ValueError(f"the config has {scheduler}, but the model asks for dynamic_batching")
        self._model_config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: dict[str, bool]) -> None:
        if unknown := transaction_policy_dict.keys() - {"decoupled"}:
            raise ValueError(f"model_transaction_policy has no property {', '.join(sorted(unknown))}")
        policy = self._model_config.setdefault("model_transaction_policy", {})
        for key, value in transaction_policy_dict.items():
            if policy.setdefault(key, value) != value:
                raise ValueError(f"the config has {key}: {policy[key]}, but the model asks for {value}")

    def add_input(self, input: dict[str, Any]) -> None:
        self._add("input", input, _REQUIRED | {"optional"})

    def add_output(self, output: dict[str, Any]) -> None:
        self._add("output", output, _REQUIRED)

    def _add(self, side: str, tensor: dict[str, Any], allowed: set[str]) -> None:
        what = f"{side} {tensor.get('name', '')!r}"
        if unknown := tensor.keys() - allowed:
            raise ValueError(f"{what} has {sorted(unknown)}, but may only have {sorted(allowed)}")
        if missing := _REQUIRED - tensor.keys():
            raise ValueError(f"{what} lacks {sorted(missing)}")
        if tensor["data_type"] not in TRITON_STRING_TO_NUMPY:
            raise ValueError(f"{what} has the unknown data_type {tensor['data_type']!r}")
        tensor = {**tensor, "dims": [int(size) for size in tensor["dims"]]}
        own = next((own for own in self._model_config[side] if own["name"] == tensor["name"]), None)
        if own is None:
            self._model_config[side].append(tensor)
            return
        for key in ("data_type", "dims"):
            if own[key] not in ("TYPE_INVALID", [], tensor[key]):
                raise ValueError(f"{what} has {key} {own[key]} in the config, but {tensor[key]} in the model")
        own.update(tensor)


def auto_complete(model_class: Any, config: Any) -> Any:
    completed = model_class.auto_complete_config(ModelConfig(json.dumps(config_to_dict(config))))
    if not isinstance(completed, ModelConfig):
        raise TypeError(f"it must return the ModelConfig that it is given, not {type(completed).__name__}")
    return json_format.ParseDict(completed.as_dict(), model_config_pb2.ModelConfig())
