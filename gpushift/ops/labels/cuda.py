"""Launches kernels/labels.cu."""

import math

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.launcher import Module, ceil_div
from gpushift.backend.libraries import Array

_THREADS = 256
_MODULE = Module("labels.cu")


def number_roots(roots: Array, kept: Array | None) -> tuple[Array, Array]:
    xp, pixels = namespace(roots), math.prod(roots.shape)
    given, grid = (contiguous(roots), None if kept is None else contiguous(kept)), ceil_div(pixels, _THREADS)
    labels = empty(tuple(roots.shape), xp.int32, roots)  # It first holds the flags.
    _MODULE.kernel("flag_roots")(grid, _THREADS, *given, labels, np.int64(pixels))
    running = xp.cumulative_sum(xp.reshape(labels, (-1,)), dtype=xp.int32)
    found = empty((int(running[-1]),), xp.int32, roots)  # synchronize
    _MODULE.kernel("number_roots")(grid, _THREADS, *given, running, labels, found, np.int64(pixels))
    return labels, found
