"""Handing an array's blocks to a writer in this process, each as soon as it is done."""

import threading
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask import multiprocessing
from dask.base import get_scheduler

Write = Callable[[tuple[slice, ...], np.ndarray], None]


class _Target:
    def __init__(self, write: Write) -> None:
        self.write = write

    def __setitem__(self, index: Any, block: np.ndarray) -> None:
        self.write(index, block)


def store(array: da.Array, write: Write) -> None:
    """Call `write(index, block)` for every block, one at a time. Workers need no access to the output."""
    scheduler = get_scheduler(collections=[array])
    client: Any = getattr(scheduler, "__self__", None)
    if not hasattr(client, "gather"):
        here = "threads" if scheduler is multiprocessing.get else scheduler  # The writer cannot be sent away.
        da.store(array, _Target(write), lock=threading.Lock(), scheduler=here)
        return
    from distributed import as_completed

    futures = client.compute(array.to_delayed().ravel().tolist())
    indices = dict(
        zip((future.key for future in futures), da.core.slices_from_chunks(array.chunks), strict=True)
    )
    for future in as_completed(futures, loop=client.loop):
        write(indices[future.key], future.result())
        future.release()
