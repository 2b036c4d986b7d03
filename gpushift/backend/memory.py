"""Refusing a job that cannot fit, since Linux grants such memory and later kills the process."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpushift.backend.libraries import Array, library

_CGROUP_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def find_memory_bytes() -> float:
    """The machine's memory and swap, or a container's share. Infinite where the system refuses by itself."""
    limits = [float("inf")]
    with suppress(OSError, IndexError):
        swap = int(Path("/proc/meminfo").read_text().split("SwapTotal:")[1].split()[0]) * 1024
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") + swap)
        for path in _CGROUP_LIMITS:
            with suppress(OSError, ValueError):  # It is absent, or says "max".
                limits.append(int(path.read_text()) + swap)
    return min(limits)


def require_memory(least_bytes: float, like: Array, job: str, advice: str = "pass a Dask array") -> None:
    """Raise if the job, on the device of `like`, cannot fit. A GPU's allocator raises by itself."""
    if least_bytes > find_memory_bytes() and library(like).hardware(like) == "cpu":
        raise MemoryError(
            f"{job} needs at least {least_bytes / 1e9:,.1f} GB, and this machine has "
            f"{find_memory_bytes() / 1e9:,.1f} GB: {advice}"
        )
