"""The threads that serve requests.

Idle lanes wait on one edge-triggered epoll, where the kernel wakes a single one: the last to have gone
idle, whose caches are warm. That lane reads, takes a batch, runs it and writes the replies itself. So a
request is never handed from thread to thread, and a lone request wakes one thread.
"""

import threading
import time
from collections.abc import Sequence

from serving.channel.data import Started
from serving.channel.pulse import Pulse
from serving.worker.intake import Intake
from serving.worker.jobs import Engine, Job, send_outboxes
from serving.worker.queues import JobQueue
from serving.worker.sequence_queue import SequenceQueue

_IDLE_SECONDS = 0.25
_POLL_RESOLUTION_SECONDS = 0.001
_LOOK_SECONDS = 0.005


class Lanes:
    def __init__(
        self,
        engines: Sequence[Engine],
        queue: JobQueue,
        intake: Intake,
        pulse: Pulse,
        busy_poll_seconds: float,
    ) -> None:
        self._engines = engines
        self._queue = queue
        self._intake = intake
        self._pulse = pulse
        self._busy_poll_seconds = busy_poll_seconds
        self._has_sequences = isinstance(queue, SequenceQueue)
        self._turn = threading.Lock()  # at the sockets and the queue
        self._running = [threading.Lock() for _ in engines]
        self._last_to_run = 0
        self._runs = 0
        self._latest: Sequence[Job] = ()
        self._at_work = threading.Event()

    def serve(self, lane: int) -> None:
        """Returns once the worker has retired."""
        queue, running, pulse = self._queue, self._running[lane], self._pulse
        awake_until = 0.0
        while True:
            pulse.begin(lane)
            now = time.monotonic()
            # Only the lane that ran last stays awake, and only while it keeps the GIL from no other.
            stays_awake = self._last_to_run == lane and now < awake_until
            wait = 0.0 if stays_awake else min(queue.due_at - now, _IDLE_SECONDS)
            if 0 < wait < _POLL_RESOLUTION_SECONDS:
                time.sleep(wait)
            events = self._intake.poll(wait if wait >= _POLL_RESOLUTION_SECONDS else 0)
            pulse.rest(lane)
            with self._turn:
                self._intake.handle(events)
                if self._intake.has_retired():
                    return
                jobs = queue.take() if queue.due_at <= time.monotonic() else None
                if not jobs:
                    continue
                if jobs[0].request.alone:
                    self._run_alone(lane, jobs[0])
                    continue
                running.acquire()
                self._last_to_run = lane
                if not queue.due_at and not all(other.locked() for other in self._running):
                    self._intake.wake_a_thread()
            self._run(lane, jobs)
            running.release()
            if self._has_sequences:
                with self._turn:
                    queue.ran(jobs)
            if self._busy_poll_seconds and not any(other.locked() for other in self._running):
                awake_until = time.monotonic() + self._busy_poll_seconds

    def look_out(self) -> None:
        """Reads the sockets during long runs, for models that must hear of a cancellation or refuse at once.

        It sleeps while they rest, and it leaves short runs alone. A run that streams replies does not hang.
        """
        sent = 0
        while True:
            self._at_work.wait()
            runs = self._runs
            time.sleep(_LOOK_SECONDS)
            if self._runs != runs:
                continue
            self._at_work.clear()
            if all(running.locked() for running in self._running):
                self._at_work.set()
                if sent != (sent := sum(job.sent for job in self._latest)):
                    self._pulse.begin(self._last_to_run)
                with self._turn:
                    if events := self._intake.poll(0):
                        self._intake.handle(events)
                        self._intake.wake_a_thread()
                    self._queue.sweep()

    def _run(self, lane: int, jobs: Sequence[Job]) -> None:
        self._pulse.begin(lane)
        self._runs += 1
        self._latest = jobs
        if not self._at_work.is_set():
            self._at_work.set()
        started_us, rows = time.time_ns() // 1000, 0
        for job in jobs:
            job.started_us = started_us
            rows += job.rows
            if job.mark is not None:
                job.mark[0] = 1
        jobs[0].batch_rows = rows
        self._engines[lane].run(jobs)
        self._latest = ()
        send_outboxes(jobs)

    def _run_alone(self, lane: int, job: Job) -> None:
        """Keeps the turn, so that if the worker dies now, this request was the only one running."""
        for running in self._running:
            with running:
                pass
        job.peer.send(Started(job.request.id))
        self._run(lane, [job])
