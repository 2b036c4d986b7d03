"""The numbering on the CPU."""

from functools import partial

import numpy as np

from gpushift.backend.jit import as_read_only, jit
from gpushift.backend.threads import parallel


def number_roots(roots: np.ndarray, kept: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    labels, flat = np.empty(roots.size, np.int32), as_read_only(roots).reshape(-1)
    flags = as_read_only(np.empty(0, bool) if kept is None else kept).reshape(-1)

    def list_roots(start: int, stop: int) -> np.ndarray:  # The labels' own memory holds the list for now.
        return labels[start : _list_roots(flat, flags, labels, start, stop)]

    found = np.concatenate(parallel(list_roots, roots.size, roots.size))
    labels.fill(-1)
    labels[found] = np.arange(len(found))
    parallel(partial(_look_up, as_read_only(labels), flat, labels), roots.size, roots.size)
    return labels.reshape(roots.shape), found


@jit
def _list_roots(roots: np.ndarray, kept: np.ndarray, found: np.ndarray, start: int, stop: int) -> int:
    """`kept` is empty if every pixel is."""
    end = start
    for pixel in range(start, stop):
        if (not len(kept) or kept[np.uintp(pixel)]) and roots[np.uintp(pixel)] == pixel:
            found[end] = pixel
            end += 1
    return end


def relabel(labels: np.ndarray, table: np.ndarray) -> np.ndarray:
    out, flat = np.empty(labels.shape, np.int32), as_read_only(labels).reshape(-1)
    parallel(partial(_look_up, as_read_only(table), flat, out.reshape(-1)), out.size, out.size)
    return out


@jit
def _look_up(table: np.ndarray, indices: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    for k in range(np.uintp(start), np.uintp(stop)):
        out[k] = table[indices[k]]
