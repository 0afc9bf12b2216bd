"""The gauges of the machine. Reading the cards can be slow, so it is done in a thread."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psutil
import pynvml

from serving.machine import gpu_handle

Sample = tuple[str, dict[str, str], float]
Family = tuple[str, str, str, list[Sample]]  # its name, kind and help

_GPU_READINGS: dict[tuple[str, str, str], Callable[[Any], float]] = {
    ("nv_gpu_utilization", "gauge", "The share of recent time in which the card ran a kernel"): (
        lambda card: pynvml.nvmlDeviceGetUtilizationRates(card).gpu / 100
    ),
    ("nv_gpu_memory_total_bytes", "gauge", "The card's memory"): (
        lambda card: pynvml.nvmlDeviceGetMemoryInfo(card).total
    ),
    ("nv_gpu_memory_used_bytes", "gauge", "Memory in use on the card, by all processes"): (
        lambda card: pynvml.nvmlDeviceGetMemoryInfo(card).used
    ),
    ("nv_gpu_power_usage", "gauge", "Watts"): lambda card: pynvml.nvmlDeviceGetPowerUsage(card) / 1000,
    ("nv_gpu_power_limit", "gauge", "Watts"): (
        lambda card: pynvml.nvmlDeviceGetPowerManagementLimit(card) / 1000
    ),
    ("nv_energy_consumption", "counter", "Joules since the driver was loaded"): (
        lambda card: pynvml.nvmlDeviceGetTotalEnergyConsumption(card) / 1000
    ),
}


def cpu_families() -> Iterator[Family]:
    memory = psutil.virtual_memory()
    for name, text, value in (
        (
            "nv_cpu_utilization",
            "The busy share of all cores since the last scrape",
            psutil.cpu_percent() / 100,
        ),
        ("nv_cpu_memory_total_bytes", "The machine's memory", memory.total),
        ("nv_cpu_memory_used_bytes", "Memory that is not available", memory.total - memory.available),
    ):
        yield name, "gauge", text, [(name, {}, value)]


def gpu_families(gpus: Sequence[int]) -> Iterator[Family]:
    """Leaves out what a card does not report."""
    for (name, kind, text), read in _GPU_READINGS.items():
        samples: list[Sample] = []
        for gpu in gpus:
            with contextlib.suppress(pynvml.NVMLError, IndexError):
                card = gpu_handle(gpu)
                samples.append((name, {"gpu_uuid": pynvml.nvmlDeviceGetUUID(card)}, read(card)))
        if samples:
            yield name, kind, text, samples
