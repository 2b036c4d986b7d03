"""Building and running task graphs: pure functions of blocks, each on one thread, and their results."""

import itertools
import threading
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask import multiprocessing
from dask.base import get_scheduler, tokenize
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.utils import funcname

from gpushift.backend.settings import Kernels, config, kernel_policy
from gpushift.backend.threads import one_blas_thread

ChunkSizes = tuple[tuple[int, ...], ...]
Write = Callable[[tuple[slice, ...], np.ndarray], None]

_FAN_IN = 4  # Partial results can be whole grids, so few should wait for each other.


def _run(kernels: Kernels, function: Callable[..., Any], *args: Any) -> Any:
    with config(workers=1, kernels=kernels), one_blas_thread():
        return function(*args)


def map_blocks(
    function: Callable[..., Any],
    *arrays: da.Array | None,
    each: Sequence[Any] | None = None,
    chunks: ChunkSizes | None = None,
    meta: Any = None,
) -> da.Array:
    """`function(*blocks)` for the arrays' blocks in C order, after the block's item of `each` if given.

    An array that is None gives None. With `chunks` and `meta` the results are the blocks of an array.
    Without, they are any objects, for `collect`, `fold` or another `map_blocks`.
    """
    given = [array for array in arrays if array is not None]
    count, kernels = given[0].npartitions, kernel_policy()
    token = uuid.uuid4().hex if chunks is None else tokenize(function, arrays, each, chunks, kernels)
    name = f"{funcname(function).strip('_<>')}-{token}"
    if chunks is None:
        chunks, meta = ((1,) * count,), np.empty(0, object)
    inputs = [[None] * count if array is None else flatten(array.__dask_keys__()) for array in arrays]
    extras = [()] * count if each is None else [(item,) for item in each]
    places = itertools.product(*(range(len(sizes)) for sizes in chunks))
    layer = {
        (name, *place): (partial(_run, kernels, function, *extra), *keys)
        for place, extra, *keys in zip(places, extras, *inputs, strict=True)
    }
    return da.Array(HighLevelGraph.from_collections(name, layer, given), name, chunks, meta=meta)


def fold(parts: da.Array, combine: Callable[[list[Any]], Any], fan_in: int = _FAN_IN) -> Delayed:
    """Combine the blocks in a tree. Its shape is fixed, so sums do not depend on which task ends first."""
    name = f"{funcname(combine).strip('_<>')}-{uuid.uuid4().hex}"
    layer: dict[Any, Any] = {}
    keys, task = list(flatten(parts.__dask_keys__())), partial(_run, kernel_policy(), combine)
    while not layer or len(keys) > 1:
        groups = [keys[start : start + fan_in] for start in range(0, len(keys), fan_in)]
        keys = [(name, len(layer) + number) for number in range(len(groups))]
        layer.update({key: (task, group) for key, group in zip(keys, groups, strict=True)})
    return Delayed(keys[0], HighLevelGraph.from_collections(name, layer, [parts]), layer=name)


def collect(parts: da.Array) -> Delayed:
    """The blocks as a list."""
    return fold(parts, list, parts.npartitions)


class _StoreTarget:
    """Lets `da.store` call a function."""

    def __init__(self, write: Write) -> None:
        self.write = write

    def __setitem__(self, index: Any, block: np.ndarray) -> None:
        self.write(index, block)


def store(array: da.Array, write: Write) -> None:
    """Call `write(index, block)` in this process for each block as it is done, one at a time."""
    scheduler = get_scheduler(collections=[array])
    client: Any = getattr(scheduler, "__self__", None)
    if not hasattr(client, "gather"):
        here = "threads" if scheduler is multiprocessing.get else scheduler  # `write` must run here.
        da.store(array, _StoreTarget(write), lock=threading.Lock(), scheduler=here)
        return
    from distributed import as_completed

    futures = client.compute(array.to_delayed().ravel().tolist())
    indices = dict(
        zip((future.key for future in futures), da.core.slices_from_chunks(array.chunks), strict=True)
    )
    for future in as_completed(futures, loop=client.loop):
        write(indices[future.key], future.result())
        future.release()
