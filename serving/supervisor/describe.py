"""A keeper's state, as `hotserve status` and the dialects' managers see it."""

from pathlib import Path

from monitor.report import Report, read_report
from serving.core.fleet import TrackState, WorkerState
from serving.supervisor.graph_keeper import GraphKeeper
from serving.supervisor.keeper import Keeper
from serving.supervisor.reconcile import State
from serving.supervisor.replica import Replica
from serving.supervisor.stamps import LEVELS_ABOVE
from serving.supervisor.status import ModelStatus


def _role(keeper: Keeper, replica: Replica) -> str:
    if replica.state is State.VETTED and replica.version == keeper.trials.reserve:
        return "reserve"
    return "canary" if replica.state is State.VETTED and keeper.trials.is_canary else replica.state.value


def track_state(key: str, keeper: Keeper) -> TrackState:
    verdicts = keeper.verdicts
    return TrackState(
        key=key,
        served=keeper.crew.served(verdicts.serving) if keeper.is_serving else None,
        wanted_label=verdicts.wanted.files.label if verdicts.wanted else None,
        settled=keeper.is_settled,
        leaving=keeper.is_leaving,
        problem=verdicts.reason or keeper.reload_failure,
        workers=[
            WorkerState(each.pid, _role(keeper, each), each.options.gpu, each.started_at)
            for each in keeper.crew
        ],
    )


def model_status(keeper: Keeper) -> ModelStatus:
    verdicts = keeper.verdicts
    serving = verdicts.serving if keeper.is_serving else None
    return ModelStatus(
        name=keeper.name,
        folder=str(keeper.track.shown),
        version=serving.digest if serving else None,
        since=verdicts.serving_since,
        problem=verdicts.problem,
        workers=[replica.status(_role(keeper, replica)) for replica in keeper.crew],
        standby_pids=keeper.crew.standbys.pids,
        history=verdicts.lineage.history,
        label=serving.files.label if serving else "",
        drift=verdicts.drift,
        candidate=verdicts.candidate.digest if verdicts.candidate else None,
        trial=keeper.trials.status(),
        kept=verdicts.lineage.kept,
    )


def graph_state(graph: GraphKeeper) -> TrackState:
    return TrackState(
        key="",
        served=graph.served("", graph.serving),
        wanted_label=next(iter(graph.wanted.labels), ""),
        settled=bool(graph.serving or graph.problem),
        leaving=False,
        problem=graph.problem.detail if graph.problem else None,
        workers=[],
    )


def graph_status(graph: GraphKeeper) -> ModelStatus:
    serving = graph.serving
    return ModelStatus(
        name=graph.name,
        folder=str(graph.wanted.origin),
        version=serving.version if serving else None,
        since=graph.since,
        problem=graph.problem,
        workers=[],
        standby_pids=[],
        history=graph.lineage.history,
        label=next(iter(graph.wanted.labels), ""),
        drift=None,
        candidate=None,
        trial=None,
        kept=graph.lineage.kept,
        steps={model: version for (model, _), version in serving.steps} if serving else {},
    )


def find_monitor(folder: str) -> Report | None:
    """Blocking. It looks where a stamp would count."""
    path = Path(folder)
    return next(filter(None, map(read_report, [path, *path.parents[:LEVELS_ABOVE]])), None)
