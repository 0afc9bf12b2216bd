"""Serves the folders that `--model` names, for as long as the server runs."""

from pathlib import Path

from serving.core.config import ServerConfig
from serving.core.errors import NotFound, StartupError
from serving.core.fleet import Fleet, SwapMode, Track, WantedGraph
from serving.dialects.paddle import layout
from serving.dialects.paddle.chain import link_chain
from serving.dialects.paddle.settings import STAMP_NAME, Folder, read_settings


def folder_track(model: Folder, swap: SwapMode = "together", crowding_advice: str = "") -> Track:
    return Track(
        Path(model.folder),
        layout,
        lambda _: model.slots,
        stamp_name=STAMP_NAME,
        awaited=True,
        standby=True,
        swap=swap,
        crowding_advice=crowding_advice,
    )


async def require_served(fleet: Fleet, name: str, what: str) -> None:
    (track,) = (await fleet.settled(name)).tracks
    if track.served is None:
        raise StartupError(f"cannot serve {what}: {track.problem}")


class FolderManager:
    def __init__(self, config: ServerConfig, fleet: Fleet) -> None:
        self._settings = read_settings(config)
        self._fleet = fleet

    async def start(self) -> None:
        name, models = self._settings.name, self._settings.models
        advice = " (--swap rolling unloads the old one first)" if len(models) == 1 else ""
        for model in models:
            self._fleet.want(model.name, {"": folder_track(model, self._settings.swap, advice)}, "")
        if len(models) > 1:
            routes = tuple((model.name, "") for model in models)
            chain = WantedGraph(ascii(routes), routes, link_chain, Path(models[0].folder), awaited=True)
            self._fleet.want_graph(name, chain)

    async def run(self) -> None:
        for model in self._settings.models:
            await require_served(self._fleet, model.name, model.folder)
        await require_served(self._fleet, self._settings.name, "the chain")

    async def answer(self, question: bytes) -> bytes:
        raise NotFound("this server has no management calls")


def manager(config: ServerConfig, fleet: Fleet) -> FolderManager:
    return FolderManager(config, fleet)
