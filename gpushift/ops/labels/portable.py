"""The contracts of the numbering, in array code."""

import numpy as np

from gpushift.backend.arrays import cast, device, move_like, namespace, reshape
from gpushift.backend.libraries import Array


def number_roots(roots: Array, kept: Array | None) -> tuple[Array, Array]:
    """From each pixel's root, as an int32 flat index, its label, and each label's root.

    Labels count from 0 in the roots' order. They are -1 where `kept` is false, which holds for all of a
    component or none of it.
    """
    xp, flat = namespace(roots), reshape(roots, (-1,))
    is_root = flat == xp.arange(flat.shape[0], dtype=xp.int32, device=device(flat))
    is_root = is_root if kept is None else is_root & reshape(kept, (-1,))
    running = xp.cumulative_sum(cast(is_root, xp.int32), dtype=xp.int32)
    labels = reshape(xp.take(running, flat), tuple(roots.shape)) - 1
    return labels if kept is None else xp.where(kept, labels, -1), flat[is_root]  # synchronize


def relabel(labels: Array, table: np.ndarray) -> Array:
    """`table[labels]`, of int32, in which -1 is the last."""
    flat = reshape(labels, (-1,))
    return reshape(namespace(labels).take(move_like(table, flat), flat), tuple(labels.shape))
