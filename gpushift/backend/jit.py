"""The decorators for Numba code. Only an op's CPU files import this, so Numba loads on first use."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class _QuickCache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own first imports all that compiling would need, which is half of a warm start.
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a kernel that releases the GIL, and keep it on disk where a folder is writable."""
    if function is None:
        return lambda later: jit(later, **options)
    kernel = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # Numba's way of saying that it has nowhere to write.
        kernel._cache = _QuickCache(function)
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
