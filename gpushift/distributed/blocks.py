"""Pure functions of blocks as Dask tasks, each on one thread."""

import itertools
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.utils import funcname

from gpushift.backend.settings import Kernels, config, kernel_policy
from gpushift.backend.threads import one_blas_thread

Chunks = tuple[tuple[int, ...], ...]

_FAN_IN = 4  # Partial results can be whole grids, so few should wait for each other.


def _run(kernels: Kernels, function: Callable[..., Any], *args: Any) -> Any:
    with config(workers=1, kernels=kernels), one_blas_thread():
        return function(*args)


def map_blocks(
    function: Callable[..., Any],
    *arrays: da.Array | None,
    each: Sequence[Any] | None = None,
    chunks: Chunks | None = None,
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
