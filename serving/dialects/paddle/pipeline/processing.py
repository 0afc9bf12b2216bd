"""An op's `process` stage, for one batch of requests."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from serving.core.runtime import Job
from serving.dialects.paddle.pipeline.alarm import Alarm, TimedOut
from serving.dialects.paddle.pipeline.channel import ChannelDataErrcode, CustomException, Data, number_of
from serving.dialects.paddle.pipeline.models import LOD, LocalModel
from serving.dialects.paddle.pipeline.ops import Op
from serving.dialects.paddle.pipeline.plan import OpPlan


@dataclass(slots=True)
class Work:
    """One request in one op."""

    job: Job
    data_id: int
    log_id: int = 0
    inputs: dict[str, Data] = field(default_factory=dict)
    feed: Any = None  # or a list of them
    fetched: Any = None  # what the model gave, in the same form
    error: Exception | None = None

    @property
    def feeds(self) -> list[Data]:
        return self.feed if isinstance(self.feed, list) else [self.feed]

    def settle(self, results: list[Any]) -> None:
        self.fetched = results if isinstance(self.feed, list) else results[0]


class Processor:
    def __init__(self, op: Op, plan: OpPlan, alarm: Alarm) -> None:
        self._op = op
        self._plan = plan
        self._alarm = alarm
        self._model = op.client if isinstance(op.client, LocalModel) else None
        self._is_plain = getattr(op.process, "__func__", None) is Op.process

    def run(self, works: Sequence[Work]) -> None:
        if self._model is not None and self._is_plain:
            self._attempt(works, partial(self._call_model, self._model))
        else:
            for group in _stackable(works):
                self._attempt(group, self._call_process)

    def _attempt(self, works: Sequence[Work], call: Callable[[Sequence[Work]], None]) -> None:
        """Only a timeout leads to another attempt."""
        for _ in range(self._plan.attempts):
            with contextlib.suppress(TimedOut), self._alarm.after(self._plan.timeout):
                call(works)
            if self._model is not None:
                self._model.cancel_the_rest()
            if not (works := [work for work in works if work.fetched is None and work.error is None]):
                return
        message = f"process took over {self._plan.timeout * 1000:g} ms in {self._plan.attempts} attempt(s)"
        for work in works:
            work.error = CustomException(ChannelDataErrcode.TIMEOUT, message)

    def _call_model(self, model: LocalModel, works: Sequence[Work]) -> None:
        """All feeds at once, and apart: the model's worker knows whether stacking them is safe."""
        started = []
        for work in works:
            model.request = work.job.request
            try:
                started.append((work, [model.start(feed, self._op._fetch_names) for feed in work.feeds]))
            except Exception as error:
                work.error = error
        for work, calls in started:
            try:
                work.settle([call.result() for call in calls])
            except Exception as error:
                work.error = error

    def _call_process(self, works: Sequence[Work]) -> None:
        first = works[0]
        if self._model is not None:
            self._model.request = first.job.request
        try:
            if len(works) == 1:
                first.settle([self._process(feed, first.log_id) for feed in first.feeds])
            else:
                feed = {key: np.concatenate([work.feed[key] for work in works]) for key in first.feed}
                _split(self._process(feed, first.log_id), works)
        except Exception as error:
            for work in works:
                work.error = error

    def _process(self, feed: Data, log_id: int) -> Any:
        result, code, message = self._op.process([feed], log_id)
        if result is None or number_of(code or 0):
            raise CustomException(
                number_of(code or 0) or ChannelDataErrcode.UNKNOW, f"process failed: {message}"
            )
        return result


def _stackable(works: Sequence[Work]) -> Iterator[list[Work]]:
    """Groups whose feeds can be stacked, and which have met the same release."""
    groups: dict[Hashable, list[Work]] = {}
    for work in works:
        feed = work.feed if isinstance(work.feed, dict) else {}
        rows = {
            len(v) if isinstance(v, np.ndarray) and v.ndim and not k.endswith(LOD) else 0
            for k, v in feed.items()
        }
        if len(rows) != 1 or 0 in rows:
            yield [work]
        else:
            kind = frozenset((key, array.dtype, array.shape[1:]) for key, array in feed.items())
            groups.setdefault((work.job.request.scope, kind), []).append(work)
    yield from groups.values()


def _split(result: Data, works: Sequence[Work]) -> None:
    edges = [0, *accumulate(len(next(iter(work.feed.values()))) for work in works)]
    parts: list[Data] = [{} for _ in works]
    for name, value in result.items():
        if name.endswith(LOD):
            continue
        offsets = np.asarray(result.get(name + LOD, range(len(value) + 1)))
        if len(offsets) != edges[-1] + 1:
            raise ValueError(
                f"process gave {name!r} other rows than it was fed; set the op's batch_size to 1"
            )
        for part, (start, end) in zip(parts, pairwise(edges), strict=True):
            part[name] = value[offsets[start] : offsets[end]]
            if name + LOD in result:
                part[name + LOD] = offsets[start : end + 1] - offsets[start]
    for work, part in zip(works, parts, strict=True):
        work.fetched = part
