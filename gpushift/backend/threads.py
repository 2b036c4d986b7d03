"""One thread pool for every Numba kernel.

Numba's own parallel layers kill forked children or abort under concurrent callers, so kernels
release the GIL and are dealt out here.
"""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

from gpushift.backend.settings import worker_limit

Result = TypeVar("Result")

_NANOSECONDS_WORTH_A_THREAD = 100_000


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="gpushift")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def parallel(
    task: Callable[[int, int], Result], count: int, nanoseconds: float, *, pieces_per_worker: int = 1
) -> list[Result]:
    """Call `task(start, stop)` on ranges that cover `range(count)`, and return the results in order.

    `nanoseconds` is a rough cost of the whole job on one thread: small jobs run inline. Raise
    `pieces_per_worker` where the items' costs are uneven.
    """
    workers = min(count, int(nanoseconds // _NANOSECONDS_WORTH_A_THREAD))
    if workers < 2 or (workers := min(workers, worker_limit())) < 2:
        return [task(0, count)]
    pieces = min(count, workers * pieces_per_worker)
    tickets = itertools.count()
    results: dict[int, Result] = {}

    def drain() -> None:
        while (piece := next(tickets)) < pieces:
            results[piece] = task(count * piece // pieces, count * (piece + 1) // pieces)

    helpers = [_pool().submit(drain) for _ in range(workers - 1)]
    try:
        drain()
    finally:
        tickets = itertools.count(pieces)  # After Ctrl-C or an error, deal no more.
        # A helper still queued behind other callers has nothing left to do.
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return [results[piece] for piece in range(pieces)]
