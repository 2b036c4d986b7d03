"""The arguments of a call on Dask arrays, checked without reading any values."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from gpushift.backend.arrays import to_host
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout, valid_values
from gpushift.core.values import as_array


def with_signature_of(public: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Take the public function's arguments, and pass them all on by name, with its defaults."""
    signature = inspect.signature(public)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return function(**bound.arguments)

        return call

    return decorate


def as_lazy(value: Any, name: str) -> da.Array:
    """A Dask array of real numbers, whose shape is known. Finding an unknown one takes a pass."""
    if not isinstance(value, da.Array):
        return da.from_array(value if np.ma.isMA(value) else to_host(as_array(value, name)), chunks=-1)
    as_array(np.empty(0, value.dtype), name)
    return value.copy().compute_chunk_sizes() if math.isnan(value.size) else value


def make_placeholder(shape: tuple[int, ...]) -> np.ndarray:
    """An array that takes no memory, for checks that read only its shape."""
    return np.broadcast_to(True, shape)


def align_mask(mask: Any, image: da.Array, layout: Layout) -> da.Array | None:
    """The mask in the image's shape and chunks, but with one channel if it has only one."""
    if mask is None:
        return None
    mask = as_lazy(mask, "mask")
    expanded: Any = valid_values(None, make_placeholder(mask.shape), layout, make_placeholder(()))
    chunks = [
        (1,) if axis == layout.channel_axis and expanded.shape[axis] == 1 else sizes
        for axis, sizes in enumerate(image.chunks)
    ]
    own = tuple(sizes if sum(sizes) == n else (n,) for sizes, n in zip(chunks, expanded.shape, strict=True))
    return da.broadcast_to(mask.reshape(expanded.shape).rechunk(own), tuple(map(sum, chunks)), tuple(chunks))


def move_channels_last(image: da.Array, layout: Layout) -> da.Array:
    if layout.channel_axis is None:
        return image[..., None]
    return image if layout.channel_axis == image.ndim - 1 else da.moveaxis(image, layout.channel_axis, -1)


def make_meta(array: da.Array, dtype: Any = None, ndim: int | None = None) -> Array:
    """Dask's `meta` for a result: an empty array of the chunks' library, and never a masked one."""
    return as_array(meta_from_array(array, ndim, dtype), "the array")
