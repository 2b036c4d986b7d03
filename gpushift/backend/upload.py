"""Sending a stream of host arrays, such as video frames, to a device."""

import numpy as np

from gpushift.backend.arrays import device, moved_like
from gpushift.backend.libraries import Array, is_tensor, library


def uploaded_like(array: Array, like: Array) -> Array:
    """`moved_like` that reaches a GPU through pinned memory, without waiting for it.

    The caller may reuse `array` at once. CuPy stages its copies by itself.
    """
    if isinstance(array, np.ndarray) and is_tensor(like) and like.is_cuda:
        host = library(like).from_host(array, "cpu")
        staged = library(like).xp.empty(host.shape, dtype=host.dtype, device="cpu", pin_memory=True)
        return staged.copy_(host).to(device(like), non_blocking=True)
    return moved_like(array, like)
