"""What the supervisor remembers across restarts, in one small file."""

import functools
import hashlib
import importlib.metadata
import os
import platform
import re
from pathlib import Path
from typing import TypeVar

from msgspec import field

from serving.channel.control import Plan
from serving.supervisor.lineage import Lineage
from serving.supervisor.state_file import StateFile, Stored
from serving.supervisor.status import KeptVersion

T = TypeVar("T")

_MAX_LAST_GOOD = 4
_MAX_VERDICTS = 256
_PACKAGES = (
    *("hotserve", "openvino", "torch"),
    *("paddlepaddle", "paddlepaddle-gpu", "onnxruntime", "onnxruntime-gpu"),
)


class _Stored(Stored):
    last_good: dict[str, str] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    plans: dict[str, Plan] = field(default_factory=dict)
    lineages: dict[str, Lineage] = field(default_factory=dict)


class Memory:
    """Faults and plans hold only for the hardware, packages and options that they were found with."""

    def __init__(self, path: Path, devices: list[str]) -> None:
        self.file = StateFile(path, _Stored)
        self._stored = self.file.stored
        self._machine = _describe_machine(tuple(devices))

    @property
    def all_kept(self) -> set[str]:
        lineages = self._stored.lineages.values()
        return {*self._stored.last_good.values(), *(kept.version for each in lineages for kept in each.kept)}

    def lineage(self, name: str, folder: str) -> Lineage:
        """Changes to it are stored by `save`."""
        key, lineages = ascii((name, folder)), self._stored.lineages
        last_good = self._stored.last_good.get(key)
        lineages[key] = lineages.pop(key, Lineage([KeptVersion(last_good, "", None)] if last_good else []))
        for other in list(lineages)[:-1]:  # another folder's is needed only for its last good version
            lineages[other].kept = []
        _trim(lineages, _MAX_LAST_GOOD)
        return lineages[key]

    def last_good(self, name: str, folder: str) -> str | None:
        return self._stored.last_good.get(ascii((name, folder)))

    def set_last_good(self, name: str, folder: str, digest: str | None) -> None:
        self._put(self._stored.last_good, ascii((name, folder)), digest, _MAX_LAST_GOOD)

    def fault(self, digest: str, options: object) -> str | None:
        return self._stored.faults.get(self._key(digest, options))

    def set_fault(self, digest: str, options: object, reason: str | None) -> None:
        self._put(self._stored.faults, self._key(digest, options), reason, _MAX_VERDICTS)

    def plan(self, digest: str, options: object) -> Plan | None:
        return self._stored.plans.get(self._key(digest, options))

    def set_plan(self, digest: str, options: object, plan: Plan) -> None:
        self._put(self._stored.plans, self._key(digest, options), plan, _MAX_VERDICTS)

    def _key(self, digest: str, options: object) -> str:
        return f"{digest}/{hashlib.sha256(f'{self._machine}{options!r}'.encode()).hexdigest()[:16]}"

    def _put(self, table: dict[str, T], key: str, value: T | None, limit: int) -> None:
        if table.get(key) == value:
            return
        table.pop(key, None)
        if value is not None:
            table[key] = value
        _trim(table, limit)
        self.save()

    def save(self) -> None:
        self.file.save(durably=any(lineage.hold for lineage in self._stored.lineages.values()))


def _trim(table: dict[str, T], limit: int) -> None:
    for oldest in list(table)[:-limit]:
        del table[oldest]


@functools.cache
def _describe_machine(devices: tuple[str, ...]) -> str:
    return repr((_processor(), list(devices), [_installed_version(name) for name in _PACKAGES]))


def _processor() -> str:
    described = re.findall(r"^(?:model name|flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.M)
    return repr((platform.machine(), described[:2], len(os.sched_getaffinity(0))))


def _installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
