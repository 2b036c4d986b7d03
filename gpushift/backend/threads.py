"""One thread pool for every Numba kernel.

Numba's own parallel layers kill forked children or abort under concurrent callers, so kernels
release the GIL and are shared among threads here. An executor would add 20 µs to each call, and refuse
work once the main thread has ended.
"""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from queue import SimpleQueue
from threading import Lock, Thread, local
from typing import Any, TypeVar

from gpushift.backend.progress import Reporter
from gpushift.backend.settings import config, progress_reporter, worker_limit

Result = TypeVar("Result")

_MIN_NANOSECONDS_PER_THREAD = 100_000  # About five times the cost of waking one.
# Python sees Ctrl-C only between pieces. This leaves room for a cost that is twenty times its estimate.
_MAX_NANOSECONDS_PER_PIECE = 50_000_000
# Held around `warnings.catch_warnings`, which swaps the whole process's filters.
WARNING_FILTERS_LOCK = Lock()


class _Pool:
    """Threads that start when they are first needed."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._started, self._max_threads = 0, os.cpu_count() or 1

    def run(self, jobs: list[Callable[[], None]]) -> None:
        while self._started < min(len(jobs), self._max_threads):
            self._started += 1
            Thread(target=self._serve, name="gpushift", daemon=True).start()
        for job in jobs:
            self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            self._jobs.get()()


_pool = cache(_Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)

_worker = local()


def stop_if_canceled() -> None:
    """For a task whose one piece may take seconds: end it here if its job was interrupted or has failed."""
    if getattr(_worker, "errors", None):
        raise InterruptedError


def parallel(
    task: Callable[[int, int], Result],
    count: int,
    nanoseconds: float,
    *,
    pieces_per_worker: int = 1,
    min_piece: int = 1,
) -> list[Result]:
    """Call `task(start, stop)` on ranges that cover `range(count)`, and return the results in order.

    `nanoseconds` is a rough cost of the whole job on one thread: small jobs run inline. Raise
    `pieces_per_worker` where the items' costs are uneven. A long job is cut into more pieces, even on one
    thread, and between them it reports progress and can be interrupted. That makes no piece shorter than
    `min_piece` items, for tasks with a cost to start.
    """
    workers = min(count, int(nanoseconds // _MIN_NANOSECONDS_PER_THREAD))
    if workers < 2:
        return [task(0, count)]
    workers, min_pieces = min(workers, worker_limit()), int(nanoseconds // _MAX_NANOSECONDS_PER_PIECE) + 1
    # A multiple of the workers, so that they finish together.
    per_worker = max(
        pieces_per_worker if workers > 1 else 1, -(-min(min_pieces, count // min_piece) // workers)
    )
    pieces, report = min(count, workers * per_worker), progress_reporter() if min_pieces > 1 else None
    if pieces == 1 and not report:
        return [task(0, count)]
    next_piece = itertools.count()
    tasks = [task]  # This and `results` are emptied, or a job that is still queued would keep their arrays.
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def run_pieces(report: Reporter | None = None) -> None:
        while not errors and (piece := next(next_piece)) < pieces:
            if report:
                report(piece / pieces)
            results[piece] = tasks[0](count * piece // pieces, count * (piece + 1) // pieces)

    def run_worker(claim: Lock) -> None:
        if claim.acquire(blocking=False):
            try:
                _worker.errors = errors
                run_pieces()
            except BaseException as error:
                errors.append(error)
            _worker.errors = None
            claim.release()

    claims = [Lock() for _ in range(workers - 1)]
    try:
        _pool().run([partial(run_worker, claim) for claim in claims])
        with config(progress=False) if report else nullcontext():  # A nested job is part of this pass.
            run_pieces(report)
    except BaseException as error:  # After Ctrl-C or an error, start no more pieces.
        errors.append(error)
        raise
    finally:
        for claim in claims:  # Waits for a worker that is running, and cancels one that is still queued.
            claim.acquire()
        tasks.clear()
    if errors:
        raise errors[0]
    if report:
        report(1.0)
    return [results.pop(piece) for piece in range(pieces)]


_blas_lock = Lock()


@cache
def _find_blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, while gpushift's own workers call it.

    The limit holds for the whole process, so only the first of several concurrent callers sets and lifts it.
    """
    if not _blas_lock.acquire(blocking=False):
        yield
        return
    try:
        with _find_blas().limit(limits=1):
            yield
    finally:
        _blas_lock.release()
