"""Serves the one folder that `--model` names, for as long as the server runs."""

from pathlib import Path

from serving.core.config import ServerConfig
from serving.core.errors import NotFound, StartupError
from serving.core.fleet import Fleet, Track
from serving.dialects.paddle import layout
from serving.dialects.paddle.settings import STAMP_NAME, read_settings


class FolderManager:
    def __init__(self, config: ServerConfig, fleet: Fleet) -> None:
        self._model = read_settings(config)
        self._fleet = fleet

    async def start(self) -> None:
        model = self._model
        track = Track(
            Path(model.folder),
            layout,
            lambda _: model.slots,
            stamp_name=STAMP_NAME,
            awaited=True,
            standby=True,
            swap=model.swap,
            crowding_advice=" (--swap rolling unloads the old one first)",
        )
        self._fleet.want(model.name, {"": track}, "")

    async def run(self) -> None:
        (track,) = (await self._fleet.settled(self._model.name)).tracks
        if track.served is None:
            raise StartupError(f"cannot serve {self._model.folder}: {track.problem}")

    async def answer(self, question: bytes) -> bytes:
        raise NotFound("this server has no management calls")


def manager(config: ServerConfig, fleet: Fleet) -> FolderManager:
    return FolderManager(config, fleet)
