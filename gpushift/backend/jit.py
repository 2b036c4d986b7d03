"""The decorators for Numba code. Only an op's CPU files import this, so Numba loads on first use."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pickle import UnpicklingError
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic, register_jitable, typeof_impl
from numpy.typing import DTypeLike

from gpushift.backend.arrays import contiguous

CACHE_LINE_BYTES = 64
# What reading or writing a bad pickle raises. Compiled code raises none of them, so a call can be repeated.
_CACHE_ERRORS = OSError, EOFError, UnpicklingError, UnicodeError, ImportError, AttributeError


class Kernel:
    """A function that Numba compiles, and keeps on disk if it can.

    A cache that is damaged, or from other code, is emptied. One that cannot be written is done without.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._compile = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
        try:
            self.dispatcher = self._compile(cache=True)
        except RuntimeError:  # Numba found no writable folder.
            self.dispatcher = self._compile()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.dispatcher(*args, **kwargs)
        except _CACHE_ERRORS as error:
            is_damaged = not isinstance(error, OSError)
        with suppress(*_CACHE_ERRORS):
            if is_damaged:
                self._compile(cache=True).recompile()  # With no signatures, this only empties the index.
            return self.dispatcher(*args, **kwargs)  # After a failed write, the code is still in memory.
        self.dispatcher = self._compile()
        return self.dispatcher(*args, **kwargs)


typeof_impl.register(Kernel)(lambda kernel, _: numba.typeof(kernel.dispatcher))  # Kernels may call kernels.


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a kernel that Python calls. It releases the GIL."""
    return partial(jit, **options) if function is None else Kernel(function, options)


# For functions that only kernels call. LLVM optimizes each one alone before it inlines it, so a loop
# is fully unrolled only if its count is a constant in the function that holds it.
inline: Any = register_jitable(error_model="numpy", forceinline=True)
# Inlined before type inference, so it is optimized only with its caller. Each call compiles it again.
inline_early: Any = numba.njit(error_model="numpy", inline="always")
# Not forced inline, and may contract a * b + c into one fused multiply-add.
fused_subroutine: Any = register_jitable(error_model="numpy", forceinline=False, fastmath={"contract"})


@intrinsic
def borrow(typer: Any, value: Any) -> Any:
    """An array, or a tuple that holds arrays, as views that are not reference-counted.

    Numba counts references, atomically, each time an array is passed to a helper. Where it cannot prune
    those counts from an inner loop, they double a kernel's time. Borrow only a kernel's own arguments,
    which Python keeps alive, and do not return them.
    """

    def drop_owners(context: Any, builder: Any, kind: Any, struct: Any) -> Any:
        if isinstance(kind, types.Array):
            field = context.data_model_manager[kind].get_field_position("meminfo")
            return builder.insert_value(struct, struct.type.elements[field](None), field)
        for index, item in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
            borrowed = drop_owners(context, builder, item, builder.extract_value(struct, index))
            struct = builder.insert_value(struct, borrowed, index)
        return struct

    return value(value), lambda context, builder, _, args: drop_owners(context, builder, value, args[0])


def as_read_only(array: np.ndarray) -> np.ndarray:
    """A contiguous read-only view, so that one compilation serves writable and read-only inputs."""
    view = contiguous(array).view()
    view.flags.writeable = False
    return view


def empty_aligned(count: int, dtype: DTypeLike) -> np.ndarray:
    """An uninitialized array that starts on a cache line, so that no vector straddles two."""
    buffer = np.empty(count * np.dtype(dtype).itemsize + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start - CACHE_LINE_BYTES].view(dtype)
