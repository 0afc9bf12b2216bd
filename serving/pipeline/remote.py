"""An op's `client`, for a model that another server has."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from serving.client import Client
from serving.core.spec import TensorSpec
from serving.dialects.paddle.config import read_config
from serving.dialects.paddle.pipeline.channel import Data
from serving.dialects.paddle.pipeline.models import LOD, fed_tensor
from serving.dialects.paddle.pipeline.plan import Remote


class RemoteModel:
    def __init__(self, remote: Remote) -> None:
        self._client = Client(remote.endpoints)
        self._inputs: list[TensorSpec] = []
        if remote.client_config:
            path = Path(remote.client_config)
            feeds, _ = read_config(path / "serving_client_conf.prototxt" if path.is_dir() else path)
            self._inputs = [TensorSpec(own.name, own.dtype, alias=own.alias) for own in feeds]

    def predict(
        self, feed: Data, fetch: Sequence[str] | None = None, batch: bool = False, log_id: int = 0
    ) -> Data:
        inputs = self._inputs or [TensorSpec(key, alias=key) for key in feed if not key.endswith(LOD)]
        tensors = {own.name: fed_tensor(own, feed, batch) for own in inputs}
        result = self._client.predict(
            {name: tensor.array for name, tensor in tensors.items()},
            fetch=fetch or (),
            lod={name: tensor.lod for name, tensor in tensors.items() if tensor.lod},
        )
        return {**result, **{name + LOD: np.array(lod, "int32") for name, lod in result.lod.items()}}
