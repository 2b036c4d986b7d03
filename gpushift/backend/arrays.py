"""Array calls that the array API standard lacks, the same on every library."""

from functools import cache
from typing import Any

import numpy as np

from gpushift.backend.libraries import Array, Reduction, Torch, is_tensor, library
from gpushift.backend.settings import kernel_policy


def namespace(array: Array) -> Any:
    """The array API namespace of the array's library, by convention called `xp`."""
    return library(array).xp


def device(array: Array) -> Any:
    return array.device


def is_device_array(value: object) -> bool:
    """Whether a value is an array with a device of its own, which `numpy.asarray` must not be given."""
    return hasattr(value, "device") and library(value).xp is not np


def supports_autograd(value: object) -> bool:
    """Whether a value is an array whose library can record gradients."""
    return hasattr(value, "device") and library(value).has_autograd


def dtype_name(array: Array) -> str:
    """The element type without its library: "uint8", "float32", "bool"."""
    return _format_dtype(array.__class__, array.dtype)


@cache
def _format_dtype(array_type: Any, dtype: Any) -> str:
    # The array's type is in the key because libraries' dtypes must not be compared with each other.
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]


def is_floating(array: Array) -> bool:
    return "float" in dtype_name(array)


def has_float64(array: Array) -> bool:
    return library(array).has_float64(device(array))


def widest_float(array: Array) -> Any:
    """float64, or float32 on a device without it."""
    xp = namespace(array)
    return xp.float64 if has_float64(array) else xp.float32


def working_float(array: Array) -> Any:
    """The narrowest of float32 and float64 that holds the array's values."""
    wide = dtype_name(array) in ("float64", "int32", "uint32", "int64", "uint64")
    return widest_float(array) if wide else namespace(array).float32


def cast(array: Array, dtype: Any) -> Array:
    """`astype` that copies only when the type changes."""
    return array if array.dtype == dtype else namespace(array).astype(array, dtype)


def widen(array: Array) -> Array:
    """The values in the widest float, denormals included."""
    xp, wide = namespace(array), cast(array, widest_float(array))
    if not library(array).flushes_denormals(array):
        return wide
    # A float32 denormal has an exponent field of 0, and is its 23 low bits times 2⁻¹⁴⁹.
    bits = contiguous(array).view(xp.int32)
    magnitude = bits & 0x7FFFFFFF
    denormal = cast(xp.where(bits < 0, -magnitude, magnitude), xp.float64) * 2.0**-149
    return xp.where(magnitude < 2**23, denormal, wide)


def matmul(first: Array, second: Array) -> Array:
    """`first @ second` at the precision of their type, whatever autocast or TF32 would make of it."""
    if not library(first).has_low_precision_matmul(first):
        return first @ second
    wide = widest_float(first)
    return cast(cast(first, wide) @ cast(second, wide), first.dtype)


def running_sum(array: Array) -> Array:
    """The cumulative sum of floats along the last axis."""
    return library(array).running_sum(array)


def reshape(array: Array, shape: tuple[int, ...]) -> Array:
    """`reshape` by the array's own method where it has one, which saves a microsecond."""
    return array.reshape(shape) if hasattr(array, "reshape") else namespace(array).reshape(array, shape)


def contiguous(array: Array) -> Array:
    return library(array).contiguous(array)


def memory_order(array: Array) -> tuple[int, ...] | None:
    """The axes from the slowest in memory to the fastest, or None if that is their order already."""
    strides = library(array).strides(array)
    if strides is None or 0 in strides:
        return None
    order = tuple(sorted(range(array.ndim), key=lambda axis: -abs(strides[axis])))
    return None if order == tuple(range(array.ndim)) else order


def empty(shape: tuple[int, ...], dtype: Any, like: Array) -> Array:
    return library(like).empty(shape, dtype, like)


def zeros(shape: tuple[int, ...], dtype: Any, like: Array) -> Array:
    return namespace(like).zeros(shape, dtype=dtype, device=device(like))


def arange(count: int, like: Array) -> Array:
    return namespace(like).arange(count, device=device(like))


def take_rows(array: Array, index: Array) -> Array:
    """`take` along the first axis. NumPy's would first copy the whole of a strided array."""
    if type(array) is np.ndarray and not array.flags.c_contiguous:
        return array[index]
    return namespace(array).take(array, move_like(index, array), axis=0)


def scatter(target: Array, index: Array, values: Array, reduction: Reduction = "add") -> Array:
    """Combine `values[i]` into `target[index[i]]`. Use the result: `target` may or may not change."""
    return library(target).scatter(target, index, values, reduction) if index.shape[0] else target


def to_host(array: Array) -> np.ndarray:
    """The values as a NumPy array. On a GPU this waits for the device."""
    return library(array).to_host(array)


def move_like(array: Array, like: Array) -> Array:
    """`array` in the library and on the device of `like`, copied only if it must move."""
    source, target, place = library(array), library(like), like.device
    if source.xp is not np:
        if source is target and array.device == place:
            return array
        if is_tensor(array) and is_tensor(like):
            return array.to(place, widest_float(like) if dtype_name(array) == "float64" else array.dtype)
        if source.hardware(array) == target.hardware(like) == "cuda":
            return target.xp.from_dlpack(contiguous(detach(array)))
    elif source is target:
        return array
    host = source.to_host(array)
    if host.dtype.char == "d" and not target.has_float64(place):
        host = host.astype(np.float32)
    return target.from_host(host, place)


def needs_gradient(value: object) -> bool:
    """Whether operations on this value are being recorded for autograd."""
    if not getattr(value, "requires_grad", False):
        return False
    import torch

    return torch.is_grad_enabled()


def detach(array: Array) -> Array:
    return array.detach() if is_tensor(array) else array


def as_numpy_view(array: Array) -> Array:
    """A CPU tensor as a NumPy view, whose small operations cost less. `move_like` undoes it."""
    owner = library(array)
    on_cpu = isinstance(owner, Torch) and owner.hardware(array) == "cpu"
    if on_cpu and not needs_gradient(array) and kernel_policy() != "off":
        return owner.to_host(array)
    return array


def gather(array: Array, *indices: Array) -> Array:
    """`array[indices]`, for one array of non-negative indices an axis. They broadcast: put the largest last.

    Torch's own indexing takes four times as long as `index_select`, and refuses uint16 on a GPU.
    """
    if not is_tensor(array):
        return array[indices]
    if dtype_name(array) == "uint16":
        return gather(array.view(namespace(array).int16), *indices).view(array.dtype)
    strides = array.stride()
    extent = 1 + sum((length - 1) * stride for length, stride in zip(array.shape, strides, strict=True))
    first, *others = (i if stride == 1 else i * stride for i, stride in zip(indices, strides, strict=True))
    offsets = sum(others, first)
    return array.as_strided((extent,), (1,)).index_select(0, offsets.reshape(-1)).view(offsets.shape)


def kth_smallest(rows: Array, rank: int) -> Array:
    """The value that sorting would put at index `rank` of each row. The rows may be reordered."""
    if is_tensor(rows):
        return rows.topk(rank + 1, largest=False, sorted=False).values.amax(1)
    xp = namespace(rows)
    if isinstance(rows, np.ndarray):
        rows.partition(rank, axis=1)
    else:
        rows = xp.sort(rows, axis=1, stable=False)
    return xp.asarray(rows[:, rank], copy=True)  # A view would keep the rows alive.


def smallest_indices(rows: Array, count: int) -> Array:
    """The first `count` columns of a stable `argsort` of each row. A tensor's ties may fall otherwise."""
    if is_tensor(rows) and count > 1:
        return rows.topk(count, largest=False).indices
    xp = namespace(rows)
    if count == 1:
        return xp.argmin(rows, axis=1, keepdims=True)
    return xp.asarray(xp.argsort(rows, axis=1, stable=True)[:, :count], copy=True)


def float_bits(array: Array) -> Array:
    """The bits of each float32 or float64, as int64."""
    xp, name = namespace(array), dtype_name(array).replace("float", "int")
    if not hasattr(array, "view"):  # The standard cannot reinterpret.
        return cast(move_like(np.ascontiguousarray(to_host(array)).view(name), array), xp.int64)
    return cast(contiguous(array).view(getattr(xp, name)), xp.int64)


def upload_like(array: Array, like: Array) -> Array:
    """`move_like` that reaches a GPU through pinned memory, without waiting for it.

    The caller may reuse `array` at once. CuPy stages its copies by itself.
    """
    if isinstance(array, np.ndarray) and is_tensor(like) and like.is_cuda:
        host = library(like).from_host(array, "cpu")
        staged = library(like).xp.empty(host.shape, dtype=host.dtype, device="cpu", pin_memory=True)
        return staged.copy_(host).to(device(like), non_blocking=True)
    return move_like(array, like)
