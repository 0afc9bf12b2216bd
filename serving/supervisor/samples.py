"""The requests that a candidate must be able to run. They are kept in memory only."""

from collections.abc import Sequence

from msgspec.structs import replace

from serving.channel.control import Recording, Sample

_MAX_OF_A_KIND = 2
_MAX_SAMPLES = 6
_MAX_AGE_SECONDS = 900.0  # or one odd request could bar releases for good
_MAX_BYTES = 64 << 20


class Samples:
    def __init__(self) -> None:
        self.real: list[Sample] = []  # newest first
        self.synthetic: list[Recording] = []
        self.arrivals = 0

    def add(self, sample: Sample) -> None:
        # Old ones go only as new ones come, so a quiet spell never leaves none.
        self.real = [kept for kept in self.real if sample.taken_at - kept.taken_at < _MAX_AGE_SECONDS]
        if any(kept.recording.request == sample.recording.request for kept in self.real):
            return
        self.arrivals += 1
        kept: list[Sample] = []
        size = 0
        for candidate in (sample, *self.real):
            is_surplus = sum(other.kind == candidate.kind for other in kept) >= _MAX_OF_A_KIND
            own_size = len(candidate.recording.request) + len(candidate.recording.answer)
            if not is_surplus and len(kept) < _MAX_SAMPLES and size + own_size <= _MAX_BYTES:
                kept.append(candidate)
                size += own_size
        self.real = kept


def as_answered(samples: Sequence[Sample], answers: Sequence[bytes | None]) -> list[Sample]:
    """With a new version's own answers. What it has not run cannot be asked of its successor."""
    return [
        replace(sample, recording=Recording(sample.recording.request, answer))
        for sample, answer in zip(samples, answers, strict=False)
        if answer is not None
    ]
