"""Arrays that live in host memory but pass for CuPy arrays.

Fresh memory is poisoned, waits are counted, and what the installed CuPy lacks or refuses is refused.
"""

import inspect
import math
from functools import cache, partial
from types import ModuleType

import numpy as np
from array_api_compat import numpy as compat_numpy

from gpushift.backend import libraries

POISON = 0x7F  # Huge as an integer, and as a float32 or a float64.
_WAITING = {"nonzero", "unique_values", "unique_counts", "unique_inverse", "unique_all", "repeat", "bincount"}
_FROM_HOST = {"asarray", "from_dlpack"}
_FLUSHING = {"astype", "clip", "round", "sum", "mean", "prod", "cumulative_sum"}  # And every ufunc.
_SLOW_TO_COMPILE = {"any", "all", "count_nonzero"}  # Over a whole array.
_ATOMIC_TYPES = {"int32", "uint32", "uint64", "float32", "float64"}  # Those of every supported release.


class Traffic:
    """What the host has asked of the emulated card, besides launches."""

    array_calls = 0  # Views and fresh memory are free.
    waits = 0
    uploads = 0
    link_bytes = 0


MAX_EIGH_BATCH = 16_000  # The largest that is known to work.


def check_eigh_batch(shape):
    if math.prod(shape[:-2]) > MAX_EIGH_BATCH:
        raise RuntimeError("CUSOLVER_STATUS_INVALID_VALUE: too many matrices")


@cache
def _real_cupy():
    from array_api_compat import cupy  # Imports without a driver.

    return cupy


def _each(convert, sequence):
    return getattr(sequence, "_make", type(sequence))(map(convert, sequence))


def _plain(value):
    if isinstance(value, DeviceArray):
        return value.memory
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return _each(_plain, value) if isinstance(value, tuple | list) else "cpu" if value is _CARD else value


def _on_device(value):
    if isinstance(value, tuple | list):
        return _each(_on_device, value)
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _flush(value):
    """CuPy compiles every kernel to take float32 denormals for zero, coming in and going out."""
    if isinstance(value, np.ndarray | np.float32) and value.dtype == np.float32:
        denormal = (abs(value) < np.finfo(np.float32).tiny) & (value != 0)
        return np.where(denormal, 0 * value, value) if denormal.any() else value
    return value


def _apply(function, *args, **options):
    args, options = _plain(args), _plain(options)
    owner = getattr(function, "__self__", None)
    with np.errstate(all="ignore"):
        if (isinstance(function, np.ufunc) or function.__name__ in _FLUSHING) and not _stays(
            function, args, owner, options
        ):
            function = (
                getattr(_flush(owner), function.__name__) if isinstance(owner, np.ndarray) else function
            )
            result = _flush(function(*map(_flush, args), **options))
        else:
            result = function(*args, **options)
    Traffic.array_calls += (
        function.__name__ == "at" or "out" in options or _is_computed(function, result, owner, *args)
    )
    return _on_device(result)


def _stays(function, args, owner, options):
    """Whether the call works in place, or is a cast to the type that the array has."""
    if function.__name__ != "astype":
        return "out" in options
    array, dtype, *_ = (owner, *args) if isinstance(owner, np.ndarray) else args
    return array.dtype == dtype


def _is_computed(function, result, *inputs):
    first = result[0] if isinstance(result, tuple | list) and result else result
    if function.__name__ in ("empty", "empty_like") or not isinstance(first, np.ndarray | np.generic):
        return False
    return first.size > 0 and not any(
        isinstance(x, np.ndarray) and np.may_share_memory(x, first) for x in inputs
    )


def _ufunc(ufunc, *inputs, **options):
    if any(isinstance(value, tuple | list) for value in inputs):
        raise TypeError(f"CuPy's {ufunc.__name__} takes no sequences")
    if ufunc is np.remainder and np.result_type(*_plain(inputs)).kind == "f":
        return inputs[0] - np.floor(inputs[0] / inputs[1]) * inputs[1]
    return _apply(ufunc, *inputs, **options)


def _atomically(ufunc, target, index, values):
    if target.dtype.name not in _ATOMIC_TYPES:
        raise TypeError(f"CuPy has no atomics on {target.dtype}")
    if target.dtype == np.float64 and ufunc is not np.add:  # Its atomics call fminf and fmaxf.
        values = values.astype(np.float32).astype(np.float64)
        target[index] = target[index].astype(np.float32)
    _apply(ufunc.at, target, index[::-1], values[::-1])  # A card keeps to no order.


def _waits(name):
    def method(self, *args):
        Traffic.waits += 1
        Traffic.link_bytes += self.memory.nbytes
        return getattr(self.memory, name)(*args)

    return method


class _Card:
    id = 0
    __hash__ = None

    def __reduce__(self):
        return "_CARD"


_CARD = _Card()


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    device = _CARD
    __bool__, __int__, __float__, __format__, item, tolist, get = map(
        _waits, ("__bool__", "__int__", "__float__", "__format__", "item", "tolist", "copy")
    )

    def __init__(self, memory):
        self.memory = memory

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(_real_cupy().ndarray, name):
            raise AttributeError(f"a CuPy array has no {name}")
        found = getattr(self.memory, name)
        return partial(_apply, found) if callable(found) else _on_device(found)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("a device array was taken for a host array")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return {"__call__": _ufunc, "at": _atomically}[method](ufunc, *inputs, **options)

    def __array_function__(self, function, types, args, kwargs):
        raise TypeError(f"numpy.{function.__name__} was called on a device array")

    def __len__(self):
        return len(self.memory)

    def __iter__(self):
        return map(_on_device, self.memory)

    def __getitem__(self, key):
        result = self.memory[_index(key)]
        Traffic.array_calls += result.size > 0 and not np.may_share_memory(result, self.memory)
        return _on_device(result)

    def __setitem__(self, key, value):
        Traffic.array_calls += 1
        self.memory[_index(key)] = _plain(value)

    def __repr__(self):
        return f"Device{self.memory!r}"


def _index(key):
    parts = _plain(key if isinstance(key, tuple) else (key,))
    Traffic.waits += any(getattr(part, "dtype", None) == np.bool_ for part in parts)
    return parts if any(part is ... for part in parts) else (*parts, ...)  # CuPy's elements are views.


@cache
def _check_call(function, count, keywords):
    if inspect.isfunction(function):
        inspect.signature(function).bind(*range(count), **dict.fromkeys(keywords))


class _Namespace:
    def __init__(self, module, real):
        self._module, self._real = module, real

    def __getattr__(self, name):
        real, found = getattr(self._real, name), getattr(self._module, name)
        if isinstance(found, ModuleType):
            return _Namespace(found, real)
        if isinstance(found, np.ufunc):
            ufunc = partial(_ufunc, found)
            ufunc.at = partial(_atomically, found)
            return ufunc
        if not callable(found) or isinstance(found, type) or name in ("finfo", "iinfo"):
            return found

        def call(*args, **options):
            _check_call(real, len(args), tuple(options))
            Traffic.waits += (name in _WAITING) + options.pop("blocking", False)
            if name in _FROM_HOST and not isinstance(args[0], DeviceArray):
                Traffic.uploads += 1
                args = (DeviceArray(np.array(args[0], dtype=options.get("dtype"))), *args[1:])
                Traffic.link_bytes += args[0].memory.nbytes
            first = args[0][0] if name in ("concat", "concatenate", "stack") else args[0]
            if _takes_array(name) and not isinstance(first, DeviceArray):
                raise TypeError(f"CuPy's {name} takes only its own arrays, not a {type(first).__name__}")
            if name in _SLOW_TO_COMPILE and options.get("axis") is None and first.size:
                raise TimeoutError(f"CuPy's {name} would compile for over a second")
            if name == "eigh":
                check_eigh_batch(first.shape)
            result = _apply(found, *args, **options)
            if name in ("empty", "empty_like"):
                result.memory.ravel("K").view(np.uint8)[:] = 1 if result.dtype == np.bool_ else POISON
            return result

        return call


def _takes_array(name):
    return name not in (
        "arange",
        "empty",
        "eye",
        "full",
        "linspace",
        "ones",
        "zeros",
        "isdtype",
        "result_type",
    )


class EmulatedCuPy(libraries.CuPy):
    def __init__(self, driver):
        super().__init__(_Namespace(compat_numpy, _real_cupy()))
        self.driver = driver

    def is_pinned(self, host):
        return False

    def empty(self, shape, dtype, like):
        return self.xp.empty(shape, dtype=dtype)

    def pointer(self, array):
        return np.uintp(self.driver.register(array.memory))
