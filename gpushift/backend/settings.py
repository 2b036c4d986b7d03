"""Settings that hold within a `with` block."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import Literal, NamedTuple

from gpushift.backend.progress import ProgressLine, Reporter

Kernels = Literal["auto", "require", "off"]


class _Settings(NamedTuple):
    workers: int | None = None
    kernels: Kernels = "auto"
    progress: Reporter | None = None


_DEFAULTS = _Settings()
_current = ContextVar("gpushift_settings", default=_DEFAULTS)


@contextmanager
def config(
    *,
    workers: int | None = None,
    kernels: Kernels | None = None,
    progress: bool | Callable[[float], object] | None = None,
) -> Iterator[None]:
    """Change how gpushift computes inside a `with` block, for the calling thread.

    Parameters
    ----------
    workers : int, optional
        The most CPU threads that a call may use. The default is the cores that the process may
        use, or ``OMP_NUM_THREADS`` if that is fewer.
    kernels : {"auto", "require", "off"}, optional
        ``"auto"`` uses Numba or CUDA kernels where the array's device has them, ``"require"`` raises
        where it has none, and ``"off"`` always runs the portable array code.
    progress : bool or callable, optional
        True shows a line on standard error once the block has run for two seconds. A function is called
        instead, on the calling thread, with the finished fraction of each long pass over the data. A call
        may make several passes. If the function raises, the call stops.

    Returns
    -------
    context manager
        It restores the outer settings on exit. A setting that is left out keeps its outer value.

    Examples
    --------
    >>> import gpushift as gs
    >>> with gs.config(workers=1):
    ...     gs.info()["workers"]
    1
    """
    if workers is not None and (not isinstance(workers, Integral) or workers < 1):
        raise ValueError(f"workers must be a whole number of 1 or more, not {workers!r}")
    if kernels not in (None, "auto", "require", "off"):
        raise ValueError(f"kernels must be 'auto', 'require' or 'off', not {kernels!r}")
    if not (progress is None or isinstance(progress, bool) or callable(progress)):
        raise TypeError(f"progress must be True, False or a function of one number, not {progress!r}")
    outer, line = _current.get(), ProgressLine() if progress is True else None
    reporter = progress if callable(progress) else outer.progress if progress is None else line
    token = _current.set(_Settings(workers or outer.workers, kernels or outer.kernels, reporter))
    try:
        yield
    finally:
        _current.reset(token)
        if line:
            line.close()


def progress_reporter() -> Reporter | None:
    """The function that the `progress` setting in force names."""
    return _current.get().progress


def kernel_policy() -> Kernels:
    """The `kernels` setting in force."""
    return _current.get().kernels


def worker_limit() -> int:
    """The `workers` setting in force, or its default."""
    if chosen := _current.get().workers:
        return int(chosen)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(outermost) or cores) if outermost.isdecimal() else cores
