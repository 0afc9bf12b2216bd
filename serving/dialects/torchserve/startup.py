"""What a server begins with: the models that it is told to load, and those that calls had registered.

The flags and the config are always read afresh. The saved file adds only what calls have done.
"""

import logging

from msgspec.structs import replace

from serving.core.errors import ServingError, StartupError
from serving.dialects.torchserve.catalog import Catalog
from serving.dialects.torchserve.messages import Register
from serving.dialects.torchserve.registry import Registration
from serving.dialects.torchserve.workflows import Workflows
from serving.machine import usable_cores

log = logging.getLogger(__name__)


async def load_at_start(catalog: Catalog, workflows: Workflows) -> None:
    saved, named = catalog.registry.read_saved(), _named(catalog)
    restores = saved.restores and catalog.settings.restores
    models = [each for each in saved.registrations if not each.workflow]
    known = [each.call for each in models]
    for registration in models:
        # Even with --ncs a named model is looked up here, so that its last good version can stand in.
        if registration.call in named or (restores and not (named and registration.at_start)):
            await _restore(catalog, registration, restores)
    for call in named:
        if call not in known:
            await _add(catalog, call)
    for registration in catalog.registry:
        if registration.settings.config.default_version:
            catalog.registry.make_default(registration)
    if restores:
        await workflows.restore(saved)
    catalog.tidy()
    for name in catalog.registry.models:
        catalog.apply(name)
    catalog.registry.save()
    if named and not catalog.registry.models:
        raise StartupError("none of the models could be loaded")


def _named(catalog: Catalog) -> list[Register]:
    named: list[Register] = []
    for call in catalog.settings.at_start:
        urls = {"all": catalog.store.archives(), "standalone": []}.get(call.url.lower(), [call.url])
        named += [each for url in urls if (each := replace(call, url=url)) not in named]
    return named


def _usual_workers(catalog: Catalog) -> int:
    return catalog.settings.properties.default_workers_per_model or len(catalog.gpus) or usable_cores()


async def _add(catalog: Catalog, call: Register) -> None:
    try:
        registration = await catalog.add(call, at_start=True)
    except ServingError as error:
        log.error("cannot load %s: %s", call.url, error)
    else:
        registration.is_awaited = True
        registration.configure_workers(_usual_workers(catalog))


async def _restore(catalog: Catalog, registration: Registration, keeps_calls: bool) -> None:
    before = replace(registration)
    if catalog.registry.get(before.name, before.version):
        return
    catalog.registry.add(registration)
    registration.is_awaited = True
    await catalog.reread(registration)
    if registration.at_start and registration.archive_problem:
        catalog.registry.remove(registration)
        try:  # it may have moved, or hold another model now
            fresh = await catalog.add(registration.call, at_start=True)
        except ServingError:
            catalog.registry.add(registration)
        else:
            registration, fresh.is_awaited = fresh, True
    usual = catalog.settings.properties.default_workers_per_model
    registration.configure_workers(_usual_workers(catalog) if registration.at_start else usual)
    if not keeps_calls:
        registration.is_lazy = True
        return
    log.info("restoring model %r, version %s (--ncs would not)", registration.name, registration.version)
    if registration.configured_workers == before.configured_workers:  # else the config has been edited
        registration.min_workers, registration.max_workers = before.min_workers, before.max_workers
    if before.is_default:
        catalog.registry.make_default(registration)
