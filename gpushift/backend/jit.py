"""The decorators for Numba code. Only an op's CPU files import this, so Numba loads on first use."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a kernel that releases the GIL, and keep it on disk where a folder is writable."""
    if function is None:
        return lambda later: jit(later, **options)
    kernel = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # Numba's way of saying that it has nowhere to write.
        kernel.enable_caching()
    return kernel


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into each kernel that calls it."""
    return numba.njit(
        function, error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
    )


def read_only(array: np.ndarray) -> np.ndarray:
    """A contiguous read-only view, so that one compilation serves writable and read-only inputs."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
