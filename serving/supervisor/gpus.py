"""The cards' memory and utilisation, from the driver. This opens no CUDA context."""

import contextlib
from collections.abc import Iterable

import pynvml

from serving.machine import gpu_handle
from serving.supervisor.status import GpuStatus


def read_gpus(gpus: Iterable[int]) -> list[GpuStatus]:
    """Leaves out a card that cannot be read. Whether it can be used is for its worker to say."""
    found = []
    for gpu in gpus:
        with contextlib.suppress(pynvml.NVMLError, IndexError):
            handle = gpu_handle(gpu)
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            found.append(GpuStatus(gpu, pynvml.nvmlDeviceGetName(handle), memory.used, memory.total, None))
            found[-1].utilisation = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
    return found
