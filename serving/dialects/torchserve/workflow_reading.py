"""Reads a workflow and its models from the stores, without changing what is served."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from serving.core.errors import NotFound, ServingError
from serving.dialects.torchserve.catalog import Catalog, remove_folders
from serving.dialects.torchserve.errors import failed_workflow, refusal
from serving.dialects.torchserve.messages import Register
from serving.dialects.torchserve.model_config import ModelSettings
from serving.dialects.torchserve.registry import Workflow
from serving.dialects.torchserve.store import Identity, Store
from serving.dialects.torchserve.workflow_plan import Plan, read_plan


class Unpacked(NamedTuple):
    call: Register
    path: Path
    identity: Identity
    folder: Path
    settings: ModelSettings


@asynccontextmanager
async def reading(catalog: Catalog, workflow: Workflow) -> AsyncIterator[tuple[Plan, list[Unpacked]]]:
    """Gives the steps that have changed, whose folders are the block's unless it raises. Even when it raises
    `ServingError`, the workflow learns of the files that were looked for, and of the downloads."""
    scratch = Path(tempfile.mkdtemp(prefix="workflow-", dir=catalog.root))
    changed: list[Unpacked] = []
    workflow.seen = {}
    try:
        try:
            war = await _obtain(workflow, catalog.workflow_store, workflow.call.url)
        except NotFound as error:
            raise refusal(404, "WorkflowNotFound", str(error)) from None
        workflow.path, functions = str(war), scratch / "functions"
        plan = await asyncio.to_thread(read_plan, war, workflow.call, functions)
        for call in plan.calls:
            try:
                path = await _obtain(workflow, catalog.store, call.url) if call.url else war
                identity, known = workflow.seen[str(path)], catalog.registry.get(call.model_name, "")
                if not (
                    known and (known.workflow, known.call, known.identity) == (plan.name, call, identity)
                ):
                    unpacked = await catalog.unpack(path if call.url else functions, call)
                    changed.append(Unpacked(call, path, identity, *unpacked))
            except ServingError as error:
                details = f"Workflow Node {call.model_name} failed to register. Details: {error}"
                raise failed_workflow(plan.name, details) from None
        yield plan, changed
        changed = []
    finally:
        await remove_folders([scratch, *(each.folder for each in changed)])


async def _obtain(workflow: Workflow, store: Store, url: str) -> Path:
    path, is_downloaded = store.folder / url, False
    try:
        if url in workflow.downloads:
            path = Path(workflow.downloads[url][0])
        else:
            path, is_downloaded = await asyncio.to_thread(store.obtain, url, False)
    finally:  # one that is missing may yet arrive
        workflow.seen[str(path)] = await asyncio.to_thread(store.identity, path)
    if is_downloaded:
        workflow.downloads[url] = str(path), workflow.seen[str(path)]
    return path
