"""Follows the stores. A file is read again once it has differed, and has then stayed the same for a poll."""

import asyncio
import logging
from collections.abc import Mapping
from pathlib import Path

from serving.dialects.torchserve.catalog import Catalog
from serving.dialects.torchserve.store import Identity
from serving.dialects.torchserve.workflows import Workflows

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5

Files = Mapping[str, Identity]  # by path


async def follow_stores(catalog: Catalog, workflows: Workflows) -> None:
    """Nothing in a store may end the server."""
    registry, identity = catalog.registry, catalog.store.identity
    now: Files = {}
    while True:
        await asyncio.sleep(POLL_SECONDS)
        models, flows = [each for each in registry if not each.workflow], list(registry.workflows.values())
        paths = {each.path for each in models}.union(*(each.seen for each in flows))
        before, now = now, {path: await asyncio.to_thread(identity, Path(path)) for path in paths}
        for registration in models:
            if _is_due({registration.path: registration.identity}, before, now):
                try:
                    await catalog.reread(registration)
                except Exception:
                    log.exception("could not read %s again", registration.path)
                    registration.identity, registration.is_downloaded = now[registration.path], False
                catalog.apply(registration.name)
        for workflow in flows:
            try:
                if _is_due(workflow.seen, before, now):
                    await workflows.reread(workflow)
                await workflows.drop_old_steps(workflow)
            except Exception:
                log.exception("could not read %s again", workflow.path)


def _is_due(read: Files, before: Files, now: Files) -> bool:
    """Files that are read together wait for one another. One that has gone is no change."""
    is_still = all(now[path] == before.get(path) for path in read)
    return is_still and any(now[path] not in ((), identity) for path, identity in read.items())
