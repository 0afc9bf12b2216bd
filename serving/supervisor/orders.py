"""`rollback` and `promote`. Each returns once its outcome is known and the gateways have it."""

from collections.abc import Awaitable, Callable

import msgspec

from serving.core.errors import LoadError
from serving.supervisor.admin import Choice, Outcome
from serving.supervisor.fleet import ServerFleet
from serving.supervisor.keeper import Keeper
from serving.supervisor.reconcile import State
from serving.supervisor.store import Version

_BY_HAND = "`hotserve rollback` was run"


async def roll_back(keeper: Keeper, choice: Choice) -> Version:
    verdicts, reserve = keeper.verdicts, keeper.trials.reserve
    if not (keeper.is_serving and verdicts.serving):
        raise LookupError("no version is serving")
    if keeper.trials.is_canary and choice.version is None:
        verdicts.roll_back(verdicts.serving, _BY_HAND)
        return verdicts.serving
    digest = verdicts.lineage.find(choice.version, verdicts.serving.digest)
    loaded = [version for version in (verdicts.serving, reserve) if version and version.digest == digest]
    version = loaded[0] if loaded else await keeper.source.reopen(digest)
    keeper.check_runnable(version)
    verdicts.roll_back(version, _BY_HAND)
    return version


async def promote(keeper: Keeper, choice: Choice) -> Version:
    if keeper.trials.is_canary and (canary := keeper.verdicts.candidate):
        keeper.trials.pass_canary()
        return canary
    version = keeper.verdicts.promote()
    keeper.crew.retire(keeper.crew.of(version, State.LOADING))  # they were given the stricter checks
    return version


async def carry_out(
    command: Callable[[Keeper, Choice], Awaitable[Version]], fleet: ServerFleet, argument: bytes
) -> bytes:
    choice = msgspec.json.decode(argument, type=Choice)
    try:
        keeper = _keeper(fleet, choice.model)
        version = await command(keeper, choice)
    except (LookupError, LoadError) as error:
        return msgspec.json.encode(Outcome(False, str(error)))
    await fleet.until(lambda: keeper.is_settled)
    if keeper.verdicts.serving != version:
        outcome = Outcome(False, f"version {version.digest} is not live: {keeper.verdicts.reason}")
    elif keeper.memory.failure:
        outcome = Outcome(
            False, f"version {version.digest} is live, but only until a restart: {keeper.memory.failure}"
        )
    else:
        outcome = Outcome(True, f"{keeper.name}: version {version.digest} is live")
    return msgspec.json.encode(outcome)


def _keeper(fleet: ServerFleet, name: str | None) -> Keeper:
    """The model's newest track, which is the one that releases arrive in."""
    models = {model.name: model for model in fleet.models.values() if model.keepers}
    if name is None and len(models) == 1:
        (name,) = models
    if name not in models:
        lack = "name one with --name" if name is None else f"there is no model {name!r}"
        raise LookupError(f"{lack}; the models are {', '.join(map(repr, models)) or 'none'}")
    return next(iter(models[name].keepers.values()))
