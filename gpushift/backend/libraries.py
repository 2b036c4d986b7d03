"""What differs between array libraries.

Code outside `backend` never asks which library an array has. It asks what the library can do.
"""

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from importlib import import_module
from typing import Any, Literal, TypeAlias

import array_api_compat
import numpy as np

from gpushift.backend.settings import worker_limit

# NumPy, CuPy, torch and Dask share no static type, and most of them need not be installed.
Array: TypeAlias = Any
Reduction = Literal["add", "minimum", "maximum"]
_SIGN_BIT = np.uint64(1 << 63)
_CURRENT_STREAM = nullcontext()
# NumPy copies a large strided array with a short last axis faster one channel at a time.
_MAX_SHORT_AXIS, _MIN_SIZE_TO_COPY_BY_CHANNEL = 4, 4096


class Library:
    """Any library that follows the array API standard."""

    has_autograd = False

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def hardware(self, array: Array) -> Literal["cpu", "cuda", "other"]:
        """Which kernels can reach the array's memory."""
        return "other"

    def empty(self, shape: tuple[int, ...], dtype: Any, like: Array) -> Array:
        return self.xp.empty(shape, dtype=dtype, device=like.device)

    def contiguous(self, array: Array) -> Array:
        return array

    def strides(self, array: Array) -> tuple[int, ...] | None:
        """In any unit, or None if the array is contiguous or the library does not tell."""
        return None

    def to_host(self, array: Array) -> np.ndarray:
        default = self.xp.__array_namespace_info__().default_device()
        return np.asarray(array_api_compat.to_device(array, default))

    def from_host(self, host: np.ndarray, device: Any) -> Array:
        return self.xp.asarray(host, device=device)

    def has_float64(self, device: Any) -> bool:
        return "float64" in self.xp.__array_namespace_info__().dtypes(device=device)

    def has_low_precision_matmul(self, array: Array) -> bool:
        """Whether the caller has let float32 matrix products keep only three digits."""
        return False

    def requires_determinism(self) -> bool:
        """Whether the caller has asked for the same bits on every run."""
        return False

    def flushes_denormals(self, array: Array) -> bool:
        """Whether arithmetic and casts take the array's values below 1.2e-38 for zero."""
        return False

    def has_arithmetic(self, dtype: Any) -> bool:
        """Whether arrays of this type can be computed with on every device, and not just stored."""
        return True

    def get_fft(self) -> tuple[Any, dict[str, int]]:
        """The fastest module with `rfftn` and `irfftn`, and the options to call them with."""
        return self.xp.fft, {}

    def sum_squares(self, vector: Array) -> Array:
        return self.xp.sum(vector * vector)

    def running_sum(self, array: Array) -> Array:
        return self.xp.cumulative_sum(array, axis=-1)

    def scatter(self, target: Array, index: Array, values: Array, reduction: Reduction) -> Array:
        # The standard has no scatter: sort, reduce each run by doubling, and look up each run's end.
        xp, combine = self.xp, getattr(self.xp, reduction)
        order = xp.argsort(index)
        index, values = xp.take(index, order), xp.take(values, order, axis=0)
        column = (-1,) + (1,) * (values.ndim - 1)
        step = 1
        while step < index.shape[0]:
            same = xp.reshape(index[step:] == index[:-step], column)
            later = values[step:, ...]
            values = xp.concat(
                [values[:step, ...], xp.where(same, combine(later, values[:-step, ...]), later)]
            )
            step *= 2
        slots = xp.arange(target.shape[0], dtype=index.dtype, device=array_api_compat.device(target))
        last = xp.clip(xp.searchsorted(index, slots, side="right") - 1, 0, None)
        hit = xp.reshape(xp.take(index, last) == slots, column)
        return xp.where(hit, combine(target, xp.take(values, last, axis=0)), target)


class _NumPyLike(Library):
    """What NumPy and CuPy have in common."""

    def strides(self, array: Array) -> tuple[int, ...] | None:
        return None if array.flags.c_contiguous else array.strides

    def has_float64(self, device: Any) -> bool:
        return True

    def scatter(self, target: Array, index: Array, values: Array, reduction: Reduction) -> Array:
        getattr(self.xp, reduction).at(target, index, values)
        return target


class NumPy(_NumPyLike):
    def hardware(self, array: Array) -> Literal["cpu", "cuda", "other"]:
        return "cpu"

    def contiguous(self, array: Array) -> Array:
        if array.flags.c_contiguous:
            return array
        if array.shape[-1] > _MAX_SHORT_AXIS or array.size < _MIN_SIZE_TO_COPY_BY_CHANNEL:
            return array.copy(order="C")
        copy = np.empty(array.shape, array.dtype)
        for channel in range(array.shape[-1]):
            copy[..., channel] = array[..., channel]
        return copy

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def get_fft(self) -> tuple[Any, dict[str, int]]:
        return import_module("scipy.fft"), {"workers": worker_limit()}

    def sum_squares(self, vector: Array) -> Array:
        return np.einsum("i,i", vector, vector)  # It needs no temporary, and wakes no BLAS threads.


class _CuPyNamespace:
    """array-api-compat's namespace, with the calls replaced that wait, compile for seconds or lose digits."""

    def __init__(self, compat: Any) -> None:
        self._compat = compat

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, getattr(self._compat, name))
        return getattr(self, name)

    # Its `clip` and `sign` index by boolean masks, which waits for the device.

    def clip(self, array: Array, /, min: Any = None, max: Any = None) -> Array:
        result = array if min is None else self.maximum(array, min)
        return (result if max is None else self.minimum(result, max)).astype(array.dtype, copy=False)

    def sign(self, array: Array, /) -> Array:
        return self.where(self.isnan(array), array, (array > 0).astype(array.dtype) - (array < 0))

    # These three would compile for over a second for each type and size. `max` and `sum` come compiled.

    def any(self, array: Array, /, **options: Any) -> Array:
        if options or not array.size:
            return self._compat.any(array, **options)
        return self.max(array.astype(np.bool_, order="C", copy=False))

    def all(self, array: Array, /, **options: Any) -> Array:
        if options or not array.size:
            return self._compat.all(array, **options)
        return self.min(array.astype(np.bool_, order="C", copy=False))

    def count_nonzero(self, array: Array, /, **options: Any) -> Array:
        return self.sum(array.astype(np.bool_, copy=False).astype(np.int64, order="C"), **options)

    def remainder(self, array: Array, divisor: float, /) -> Array:
        """For a divisor above 0. CuPy's is x − floor(x / y) · y, which is far off where x is large."""
        rest = self.fmod(array, divisor)
        return self.where(rest < 0, rest + divisor, rest)


class CuPy(_NumPyLike):
    def __init__(self, xp: Any) -> None:
        super().__init__(_CuPyNamespace(xp))

    def empty(self, shape: tuple[int, ...], dtype: Any, like: Array) -> Array:
        if like.device.id == self.xp.cuda.runtime.getDevice():  # A third of the time of the general call.
            return self.xp.ndarray(shape, dtype)
        return super().empty(shape, dtype, like)

    def hardware(self, array: Array) -> Literal["cpu", "cuda", "other"]:
        return "cuda"

    def contiguous(self, array: Array) -> Array:
        return array if array.flags.c_contiguous else array.copy(order="C")

    def to_host(self, array: Array) -> np.ndarray:
        return array.get()

    def from_host(self, host: np.ndarray, device: Any) -> Array:
        # CuPy stages a copy of ordinary memory, but reads pinned memory later, when it may have changed.
        return self.xp.asarray(host, device=device, blocking=self.is_pinned(host))

    def is_pinned(self, host: np.ndarray) -> bool:
        return host.size > 0 and self.xp.cuda.pinned_memory.is_memory_pinned(host.ctypes.data)

    def has_low_precision_matmul(self, array: Array) -> bool:
        return os.environ.get("CUPY_TF32", "0") != "0"

    def flushes_denormals(self, array: Array) -> bool:
        return array.dtype == np.float32

    def scatter(self, target: Array, index: Array, values: Array, reduction: Reduction) -> Array:
        if target.dtype == np.float64 and reduction != "add":  # CuPy's atomics would round to float32.
            keys = (_flip_negative(array.astype(np.float64).view(np.int64)) for array in (target, values))
            return _flip_negative(self.scatter(next(keys), index, next(keys), reduction)).view(np.float64)
        if target.dtype != np.int64:
            return super().scatter(target, index, values, reduction)
        # Every CuPy has atomics on uint64. Sums wrap as in int64, and flipping the sign bit keeps the order.
        if reduction == "add":
            super().scatter(target.view(np.uint64), index, values.astype(np.uint64), reduction)
            return target
        target, values = (array.astype(np.uint64) ^ _SIGN_BIT for array in (target, values))
        return (super().scatter(target, index, values, reduction) ^ _SIGN_BIT).view(np.int64)

    def pointer(self, array: Array) -> Any:
        """The array as a kernel's argument."""
        return array

    def card(self, array: Array) -> int:
        return array.device.id

    def stream(self, card: int, cupy: Any) -> AbstractContextManager[Any]:
        """Makes this library's current stream CuPy's."""
        return _CURRENT_STREAM


def _flip_negative(bits: Array) -> Array:
    """The bits of float64 values as integers in the same order, or those integers as the bits."""
    return bits ^ (bits >> 63 & 2**63 - 1)


class Torch(Library):
    has_autograd = True

    def __init__(self, xp: Any) -> None:
        super().__init__(xp)
        self.torch = sys.modules["torch"]
        self._cpu = self.torch.device("cpu")

    def hardware(self, array: Array) -> Literal["cpu", "cuda", "other"]:
        if array.is_cpu:
            return "cpu"
        # ROCm builds call their devices "cuda" too.
        return "cuda" if array.is_cuda and not self.torch.version.hip else "other"

    def empty(self, shape: tuple[int, ...], dtype: Any, like: Array) -> Array:
        return like.new_empty(shape, dtype=dtype)

    def contiguous(self, array: Array) -> Array:
        return array.contiguous()

    def strides(self, array: Array) -> tuple[int, ...] | None:
        return None if array.is_contiguous() else array.stride()

    def to_host(self, array: Array) -> np.ndarray:
        if array.dtype == self.torch.bfloat16:  # NumPy has no such type.
            array = array.float()
        return array.numpy(force=True)

    def from_host(self, host: np.ndarray, device: Any) -> Array:
        if not host.flags.writeable or min((0, *host.strides)) < 0:
            host = host.copy()
        tensor = self.torch.from_numpy(host)
        return tensor if device == self._cpu else tensor.to(device)

    def has_float64(self, device: Any) -> bool:
        return device.type != "mps"

    def has_arithmetic(self, dtype: Any) -> bool:
        return dtype not in (self.torch.uint16, self.torch.uint32, self.torch.uint64)

    def has_low_precision_matmul(self, array: Array) -> bool:
        torch, kind = self.torch, array.device.type
        by_tf32 = self.hardware(array) != "cpu" and torch.backends.cuda.matmul.fp32_precision == "tf32"
        return by_tf32 or (torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind))

    def requires_determinism(self) -> bool:
        return self.torch.are_deterministic_algorithms_enabled()

    def running_sum(self, array: Array) -> Array:
        if self.hardware(array) != "cuda" or not self.requires_determinism():
            return array.cumsum(-1)
        step = 1  # That mode refuses `cumsum` of floats on CUDA, so add at doubling distances.
        while step < array.shape[-1]:
            array = self.torch.cat([array[..., :step], array[..., step:] + array[..., :-step]], -1)
            step *= 2
        return array

    def scatter(self, target: Array, index: Array, values: Array, reduction: Reduction) -> Array:
        if target.is_mps and target.dtype == self.xp.int64:  # Metal has no atomics that wide.
            return super().scatter(target, index, values, reduction)
        if reduction == "add":
            return target.index_add_(0, index, values)
        spread = index.long().reshape((-1,) + (1,) * (values.ndim - 1)).expand_as(values)
        return target.scatter_reduce_(0, spread, values, "amin" if reduction == "minimum" else "amax")

    def pointer(self, array: Array) -> Any:
        return np.uintp(array.data_ptr())

    def card(self, array: Array) -> int:
        return array.device.index

    def stream(self, card: int, cupy: Any) -> AbstractContextManager[Any]:
        return _as_cupy_stream(self.torch.cuda.current_stream(card), cupy)


@lru_cache(maxsize=64)
def _as_cupy_stream(stream: Any, cupy: Any) -> Any:
    return cupy.cuda.Stream.from_external(stream)


# NumPy follows the standard by itself, and the wrappers would only slow small calls.
known: dict[type, Library] = {np.ndarray: NumPy(np)}


def library(array: Array) -> Any:
    """The `Library` that an array belongs to."""
    if found := known.get(type(array)):
        return found
    if isinstance(array, np.ndarray | np.generic):
        return known[np.ndarray]
    kind = Torch if is_tensor(array) else CuPy if array_api_compat.is_cupy_array(array) else Library
    return known.setdefault(type(array), kind(array_api_compat.array_namespace(array)))


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))
