"""Serves each op as hosted code, each of their models as any other, and the pipeline as their graph."""

import hashlib
import logging
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import msgspec

from serving.core.config import ServerConfig
from serving.core.declaration import Declaration, Schedule, Served
from serving.core.errors import NotFound
from serving.core.fleet import Fleet, Track, WantedGraph
from serving.core.graph import REQUEST, Graph, Route, Step
from serving.core.options import EngineOptions
from serving.core.spec import ModelFiles, ModelSpec
from serving.dialects.paddle.manager import folder_track, require_served
from serving.dialects.paddle.pipeline.plan import DIALECT, OpPlan, Plan, read_settings

log = logging.getLogger(__name__)

_SETTINGS_NAME = "pipeline.msgpack"


class _OpLayout:
    def __init__(self, op: OpPlan) -> None:
        self._name = op.name

    def find_model(self, folder: Path) -> Path:
        return folder

    def describe(self, folder: Path) -> ModelFiles:
        return ModelFiles(
            "code",
            _SETTINGS_NAME,
            members=(_SETTINGS_NAME,),
            dialect=DIALECT,
            settings=self._name.encode(),
            hosted=True,
        )


def _graph(plan: Plan) -> Graph:
    steps = tuple(
        Step(op.name, plan.model_of(op.name), after=op.follows + (REQUEST,) * op.reads_request)
        for op in plan.ops
    )
    helpers = tuple((op.model.name, "") for op in plan.ops if op.model)
    return Graph(steps, after=tuple(op.name for op in plan.ops if op.answers), helpers=helpers)


def _link(plan: Plan, served: Mapping[Route, Served]) -> Declaration:
    specs = {op.name: served[op.model.name, ""].declaration.spec for op in plan.ops if op.model}
    return Declaration(
        DIALECT,
        ModelSpec((), ()),
        msgspec.msgpack.encode(specs),
        Schedule(has_rows=False),
        rerun="never",
        cacheable=False,
        graph=_graph(plan),
    )


def _op_track(op: OpPlan, folder: Path, script: Path) -> Track:
    slots = (EngineOptions(),) * op.concurrency
    return Track(folder, _OpLayout(op), lambda _: slots, origin=script, awaited=True)


class PipelineManager:
    def __init__(self, config: ServerConfig, fleet: Fleet) -> None:
        self._config = config
        self._plan = read_settings(config).plan
        self._fleet = fleet

    async def start(self) -> None:
        plan, script = self._plan, Path(self._plan.script)
        for note in plan.notes:
            log.warning("%s", note)
        # A new folder at each start, so that an earlier script never stands in for one that fails.
        scratch = Path(self._config.state_folder, "scratch")
        scratch.mkdir(exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="script-", dir=scratch))
        (folder / _SETTINGS_NAME).write_bytes(self._config.settings)
        for op in plan.ops:
            self._fleet.want(plan.model_of(op.name), {"": _op_track(op, folder, script)}, "")
            if op.model:
                self._fleet.want(op.model.name, {"": folder_track(op.model)}, "")
        revision = hashlib.sha256(self._config.settings).hexdigest()
        graph = WantedGraph(revision, _graph(plan).routes, partial(_link, plan), script, awaited=True)
        self._fleet.want_graph(plan.model, graph)

    async def run(self) -> None:
        plan = self._plan
        for op in plan.ops:
            await require_served(self._fleet, plan.model_of(op.name), f"op {op.name!r}")
            if op.model:
                await require_served(self._fleet, op.model.name, f"{op.model.folder}, for op {op.name!r}")
        await require_served(self._fleet, plan.model, "the pipeline")

    async def answer(self, question: bytes) -> bytes:
        raise NotFound("this server has no management calls")


def manager(config: ServerConfig, fleet: Fleet) -> PipelineManager:
    return PipelineManager(config, fleet)
