"""`rollback` and `promote`. Each returns once its outcome is known and the gateways have it."""

import time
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


async def roll_back(fleet: ServerFleet, choice: Choice) -> tuple[Keeper | Group, Goals]:
    subject = _subject(fleet, choice.model)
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
    if not all(keeper.is_serving for keeper in goals):
        raise LookupError("no version is serving")
    if isinstance(subject, Group):
        for each, inner in list(subject.releases_in(graph, release)):
            each.roll_back(inner)
        for keeper in subject.keepers:
            keeper.verdicts.rollback_failure = None
    for keeper, version in goals.items():
        keeper.verdicts.roll_back(version, _BY_HAND)
    fleet.journal.note(graph.name if isinstance(subject, Group) else subject.name, "rollback", "")
    return subject, goals


async def promote(fleet: ServerFleet, choice: Choice) -> tuple[Keeper | Group, Goals]:
    subject, asked_at = _subject(fleet, choice.model), time.monotonic()
    keepers = [subject] if isinstance(subject, Keeper) else subject.keepers
    # A script may run this right after the stamp.
    await fleet.until(lambda: all(each.is_leaving or each.source.has_read(asked_at) for each in keepers))
    if isinstance(subject, Keeper):
        return subject, {subject: _promote(subject)}
    goals = {}
    for keeper in subject.keepers:
        with suppress(LookupError):
            goals[keeper] = _promote(keeper)
    if not goals:
        problems = (keeper.verdicts.reason for keeper in subject.keepers)
        raise LookupError(next(filter(None, problems), "the folders' content is already serving"))
    return subject, goals


def _promote(keeper: Keeper) -> Version:
    if keeper.trials.is_canary and (canary := keeper.verdicts.candidate):
        keeper.trials.pass_canary()
        return canary
    version = keeper.verdicts.promote()
    keeper.crew.retire(keeper.crew.of(version, State.LOADING))  # they were given the stricter checks
    return version


async def carry_out(
    command: Callable[[ServerFleet, Choice], Awaitable[tuple[Keeper | Group, Goals]]],
    fleet: ServerFleet,
    argument: bytes,
) -> bytes:
    choice = msgspec.json.decode(argument, type=Choice)
    try:
        subject, goals = await command(fleet, choice)
    except (LookupError, LoadError) as error:
        return msgspec.json.encode(Outcome(False, str(error)))
    await fleet.until(lambda: subject.is_settled)
    outcomes = [_outcome(keeper, version) for keeper, version in goals.items()]
    succeeded = all(outcome.succeeded for outcome in outcomes)
    return msgspec.json.encode(Outcome(succeeded, "\n".join(outcome.text for outcome in outcomes)))


def _outcome(keeper: Keeper, version: Version) -> Outcome:
    subject = f"{keeper.name}: version {version.digest}"
    verdicts = keeper.verdicts
    if verdicts.serving != version:
        other = "it was unloaded" if keeper.is_leaving else "another version was chosen meanwhile"
        return Outcome(
            False, f"{subject} is not live: {verdicts.rollback_failure or verdicts.reason or other}"
        )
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
