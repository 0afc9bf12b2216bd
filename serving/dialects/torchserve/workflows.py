"""Keeps the workflows, their steps' registrations and the fleet's graphs in step."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import msgspec

from serving.core.declaration import Declaration, Served
from serving.core.errors import ContentFault, ServingError
from serving.core.fleet import WantedGraph
from serving.core.graph import Route
from serving.core.spec import ModelSpec
from serving.dialects.torchserve.catalog import Catalog, remove_folders
from serving.dialects.torchserve.errors import failed_workflow, refusal
from serving.dialects.torchserve.messages import WORKFLOWS, Answer, RegisterWorkflow, check_source
from serving.dialects.torchserve.registry import Registration, Saved, Workflow
from serving.dialects.torchserve.workflow_plan import Plan
from serving.dialects.torchserve.workflow_reading import Unpacked, reading

log = logging.getLogger(__name__)


class Workflows:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._fleet = catalog.fleet
        self._registry = catalog.registry

    async def register(self, call: RegisterWorkflow) -> Answer:
        check_source(call)
        workflow = Workflow(call)
        try:
            async with reading(self._catalog, workflow) as (plan, changed):
                if plan.name in self._registry.workflows:
                    raise refusal(409, "ConflictStatus", f"Workflow {plan.name} is already registered.")
                self._take(workflow, plan, changed)
                self._apply(workflow)
        except ServingError:
            self._discard_downloads(workflow)
            raise
        tracks = (await self._fleet.settled(WORKFLOWS + plan.name)).tracks
        if not any(track.served for track in tracks):
            await self._remove(workflow)
            raise failed_workflow(plan.name, "; ".join(str(track.problem) for track in tracks))
        return Answer(f"Workflow {plan.name} has been registered and scaled successfully.")

    async def unregister(self, name: str) -> Answer:
        await self._remove(self._registry.find_workflow(name))
        return Answer(f'Workflow "{name}" unregistered')

    async def wake(self, name: str) -> Answer:
        self._registry.find_workflow(name)
        await self._fleet.settled(WORKFLOWS + name)
        return Answer()

    async def restore(self, saved: Saved) -> None:
        """What was unpacked before stands in for a workflow that can no longer be read."""
        for workflow in saved.workflows:
            steps = [each for each in saved.registrations if each.workflow == workflow.name]
            if any(step.name in self._registry.models for step in steps):
                log.error("cannot restore workflow %r: a model has the name of a step", workflow.name)
                continue
            log.info("restoring workflow %r (--ncs would not)", workflow.name)
            self._registry.workflows[workflow.name] = workflow
            for step in steps:
                step.is_awaited, step.identity = True, ()  # the config may have changed
                self._registry.add(step)
        for workflow in list(self._registry.workflows.values()):
            await self.reread(workflow, is_awaited=True)

    async def reread(self, workflow: Workflow, is_awaited: bool = False) -> None:
        """Takes all that has changed, or none of it."""
        replaced: list[Path] = []
        try:
            async with reading(self._catalog, workflow) as (plan, changed):
                if plan.name != workflow.name or not self._has(workflow):
                    raise refusal(409, "ConflictStatus", f"its archive now holds the workflow {plan.name}")
                replaced = self._take(workflow, plan, changed)
                self._apply(workflow, is_awaited)
        except ServingError as error:
            if self._has(workflow):
                workflow.problem = str(error)
                self._apply(workflow, is_awaited)
        await remove_folders(replaced)

    async def drop_old_steps(self, workflow: Workflow) -> None:
        """One that has left the spec stays while the release that calls it serves."""
        planned = {model for model, _ in workflow.planned.graph.routes}
        if old := [step for step in self._registry.steps_of(workflow) if step.name not in planned]:
            states = {state.name: state for state in await self._fleet.overview()}
            served = (track.served for track in states[WORKFLOWS + workflow.name].tracks)
            graphs = (each.declaration.graph for each in served if each)
            called = {model for graph in graphs if graph for model, _ in graph.routes}
            if self._has(workflow):
                await self._catalog.remove(*(step for step in old if step.name not in called))

    def _has(self, workflow: Workflow) -> bool:
        return self._registry.workflows.get(workflow.name) is workflow

    def _take(self, workflow: Workflow, plan: Plan, changed: Sequence[Unpacked]) -> list[Path]:
        """Gives the folders that are no longer needed."""
        for call in plan.calls:
            if (known := self._registry.get(call.model_name, "")) and known.workflow != plan.name:
                raise refusal(409, "ConflictStatus", f"A model is called {call.model_name} already.")
        replaced = []
        for call, path, identity, folder, settings in changed:
            if (step := self._registry.get(call.model_name, "")) is None:
                step = Registration("step", call, "", False, False, settings, (), workflow=plan.name)
                self._registry.add(step)
            step.call, step.path, step.identity, step.settings = call, str(path), identity, settings
            step.configure_workers(1, keeps_scale=bool(step.min_workers))
            replaced += self._catalog.link(step, folder)
        workflow.plan, workflow.problem = plan, None
        self._registry.workflows[plan.name] = workflow
        return replaced

    def _apply(self, workflow: Workflow, is_awaited: bool = False) -> None:
        """Without an `await`, so that the fleet hears of it as one release."""
        plan, problem = workflow.planned, workflow.problem
        for step in self._registry.steps_of(workflow):
            self._catalog.apply(step.name)
        revision = hashlib.sha256(msgspec.json.encode((plan.graph, plan.notes, problem))).hexdigest()
        link = partial(_link, plan, problem)
        wanted = WantedGraph(revision, plan.graph.routes, link, Path(workflow.path), awaited=is_awaited)
        self._fleet.want_graph(WORKFLOWS + plan.name, wanted)

    async def _remove(self, workflow: Workflow) -> None:
        if self._has(workflow):
            del self._registry.workflows[workflow.name]
            self._fleet.want_graph(WORKFLOWS + workflow.name, None)
            await self._catalog.remove(*self._registry.steps_of(workflow))
            self._discard_downloads(workflow)

    def _discard_downloads(self, workflow: Workflow) -> None:
        for path, identity in workflow.downloads.values():
            self._catalog.discard_download(path, identity)


def _link(plan: Plan, problem: str | None, served: Mapping[Route, Served]) -> Declaration:
    if problem:
        raise ContentFault(problem)
    for (model, _), each in served.items():
        if (sequences := each.declaration.schedule.sequences) and not sequences.iterative:
            raise ContentFault(f"its step {model!r} has sequenceBatching, which a workflow does not pass on")
    spec = ModelSpec((), ())
    return Declaration("torchserve", spec, rerun="never", cacheable=False, graph=plan.graph, notes=plan.notes)
