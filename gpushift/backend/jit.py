"""The decorators for Numba code. Only an op's CPU files import this, so Numba loads on first use."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys
from numpy.typing import DTypeLike

from gpushift.backend.arrays import contiguous


class _QuickCache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own first imports all that compiling would need, which is half of a warm start.
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _LinkedOnly(JITCodeLibrary):
    """Numba would optimise a function, and make machine code of it, again for each caller above it."""

    codegen = SimpleNamespace(set_env=lambda name, env: None)  # There is no machine code to tell of it.

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _PartCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *others: Any) -> None:
        super().__init__(typing, target, _LinkedOnly(target.codegen(), "part"), *others)


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a kernel that releases the GIL, and keep it on disk where a folder is writable."""
    if function is None:
        return lambda later: jit(later, **options)
    kernel = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    with suppress(RuntimeError):  # Numba's way of saying that it has nowhere to write.
        kernel._cache = _QuickCache(function)
    return kernel


# Functions that only kernels call: they go through LLVM with their kernel.
part: Any = partial(
    numba.njit,
    pipeline_class=_PartCompiler,
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    forceinline=False,  # Left unsaid, it would be inherited from the first caller.
)
inline: Any = part(forceinline=True)
# These compile sooner still, but can neither allocate nor return an array.
inline_no_alloc: Any = part(forceinline=True, _nrt=False)
fused_no_alloc: Any = part(fastmath={"contract"}, _nrt=False)


def as_read_only(array: np.ndarray) -> np.ndarray:
    """A contiguous read-only view, so that one compilation serves writable and read-only inputs."""
    view = contiguous(array).view()
    view.flags.writeable = False
    return view


_CACHE_LINE = 64


def empty_aligned(count: int, dtype: DTypeLike) -> np.ndarray:
    """An uninitialised array that starts on a cache line, so that no vector straddles two."""
    buffer = np.empty(count * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE
    return buffer[start : start - _CACHE_LINE].view(dtype)
