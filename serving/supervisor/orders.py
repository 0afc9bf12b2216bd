"""`rollback` and `promote`. Each returns once its outcome is known and the gateways have it."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import msgspec

from serving.core.errors import LoadError
from serving.supervisor.admin import Choice, Outcome
from serving.supervisor.fleet import ServerFleet
from serving.supervisor.graph_keeper import GraphKeeper
from serving.supervisor.groups import Group
from serving.supervisor.keeper import Keeper
from serving.supervisor.reconcile import State
from serving.supervisor.store import Version

_BY_HAND = "`hotserve rollback` was run"

Goals = Mapping[Keeper, Version]


async def roll_back(subject: Keeper | Group, choice: Choice) -> Goals:
    if isinstance(subject, Group):
        graph = _graph_of(subject, choice.model)
        release = graph.recall(choice.version)
        digests = subject.versions_in(graph, release)
    elif not (subject.is_serving and (serving := subject.verdicts.serving)):
        raise LookupError("no version is serving")
    elif subject.trials.is_canary and choice.version is None:
        digests = {subject: serving.digest}
    else:
        digests = {subject: subject.verdicts.lineage.find(choice.version, serving.digest)}
    goals = {keeper: await keeper.reopen(digest) for keeper, digest in digests.items()}
    # Nothing waits from here on, so that all of a graph's models turn at once.
    for keeper, version in goals.items():
        keeper.verdicts.roll_back(version, _BY_HAND)
    if isinstance(subject, Group):
        for each, inner in subject.releases_in(graph, release):
            each.roll_back(inner)
    return goals


async def promote(subject: Keeper | Group, choice: Choice) -> Goals:
    if isinstance(subject, Keeper):
        return {subject: _promote(subject)}
    goals = {}
    for keeper in subject.keepers:
        with suppress(LookupError):
            goals[keeper] = _promote(keeper)
    if not goals:
        problems = (keeper.verdicts.reason for keeper in subject.keepers)
        raise LookupError(next(filter(None, problems), "the folders' content is already serving"))
    return goals


def _promote(keeper: Keeper) -> Version:
    if keeper.trials.is_canary and (canary := keeper.verdicts.candidate):
        keeper.trials.pass_canary()
        return canary
    version = keeper.verdicts.promote()
    keeper.crew.retire(keeper.crew.of(version, State.LOADING))  # they were given the stricter checks
    return version


async def carry_out(
    command: Callable[[Keeper | Group, Choice], Awaitable[Goals]], fleet: ServerFleet, argument: bytes
) -> bytes:
    choice = msgspec.json.decode(argument, type=Choice)
    try:
        subject = _subject(fleet, choice.model)
        goals = await command(subject, choice)
    except (LookupError, LoadError) as error:
        return msgspec.json.encode(Outcome(False, str(error)))
    await fleet.until(lambda: subject.is_settled)
    outcomes = [_outcome(keeper, version) for keeper, version in goals.items()]
    succeeded = all(outcome.succeeded for outcome in outcomes)
    return msgspec.json.encode(Outcome(succeeded, "\n".join(outcome.text for outcome in outcomes)))


def _outcome(keeper: Keeper, version: Version) -> Outcome:
    subject = f"{keeper.name}: version {version.digest}"
    if keeper.verdicts.serving != version:
        return Outcome(False, f"{subject} is not live: {keeper.verdicts.reason}")
    if keeper.memory.file.failure:
        return Outcome(False, f"{subject} is live, but only until a restart: {keeper.memory.file.failure}")
    return Outcome(True, f"{subject} is live")


def _subject(fleet: ServerFleet, name: str | None) -> Keeper | Group:
    """A model's newest track, which is the one that releases arrive in, or all that swaps with it."""
    subjects: dict[str, Keeper | Group] = {
        model.name: model.wanted_keepers[0] for model in fleet.models.values() if model.wanted_keepers
    }
    for group in fleet.groups():
        subjects |= dict.fromkeys((*group.graphs, *group.models), group)
    if name is None and len(only := set(subjects.values())) == 1:
        return only.pop()
    if name not in subjects:
        lack = "name one with --name" if name is None else f"there is no model {name!r}"
        raise LookupError(f"{lack}; the models are {', '.join(map(repr, subjects)) or 'none'}")
    return subjects[name]


def _graph_of(group: Group, name: str | None) -> GraphKeeper:
    graphs = [graph for graph in group.graphs.values() if graph.name == name] or [
        graph for graph in group.graphs.values() if name is None or name in graph.models
    ]
    if len(graphs) > 1:
        raise LookupError(
            f"name one of the graphs with --name: {', '.join(repr(each.name) for each in graphs)}"
        )
    return graphs[0]
