"""How much array code should take on at a time."""

from collections.abc import Iterator

from gpushift.backend.libraries import Array, library


def chunk_size(on_cpu: int, array: Array) -> int:
    """A chunk's size where the array lives. A CPU wants a cacheful, and a GPU few launches and waits."""
    return on_cpu if library(array).hardware(array) == "cpu" else 32 * on_cpu


def iter_slices(count: int, size: int) -> Iterator[slice]:
    """Slices of at most `size` that cover `range(count)`. There is always one."""
    return (slice(start, min(start + size, count)) for start in range(0, max(count, 1), size))
