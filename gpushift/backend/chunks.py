"""Splitting array code into chunks, to bound its temporaries."""

from collections.abc import Iterator

from gpushift.backend.libraries import Array, library

_GPU_CHUNK_FACTOR = 32  # A CPU wants a chunk that fits its cache, and a GPU few launches.


def chunk_size(on_cpu: int, array: Array) -> int:
    """The size of a chunk on the array's device, given its size on a CPU."""
    return on_cpu if library(array).hardware(array) == "cpu" else _GPU_CHUNK_FACTOR * on_cpu


def iter_slices(count: int, size: int) -> Iterator[slice]:
    """Slices of at most `size` that cover `range(count)`. There is at least one, even if `count` is 0."""
    return (slice(start, min(start + size, count)) for start in range(0, max(count, 1), size))
