"""Arrays that live in host memory but pass for CuPy arrays and CUDA tensors.

Fresh memory is poisoned, host arrays are refused as CuPy refuses them, and waits are counted.
"""

from contextlib import nullcontext
from types import ModuleType

import numpy as np
from array_api_compat import numpy as compat_numpy

from gpushift.backend import libraries

POISON = 0x7F  # Huge as an integer, and as a float32 or a float64.
_WAITING = {"nonzero", "unique_values", "unique_counts", "unique_inverse", "unique_all", "repeat", "bincount"}
_FROM_HOST = {"asarray", "from_dlpack"}


class Traffic:
    """How often the host has waited for the emulated card, and copied to it."""

    waits = 0
    uploads = 0


def _plain(value):
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(map(_plain, value))
    if type(value) is np.ndarray and value.ndim:
        raise TypeError("a host array was mixed with device arrays")
    return value.view(np.ndarray) if isinstance(value, DeviceArray) else value


def _on_device(value):
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(map(_on_device, value))
    return np.asarray(value).view(DeviceArray) if isinstance(value, np.ndarray | np.generic) else value


def _waits(name):
    def method(self):
        Traffic.waits += 1
        return getattr(self.view(np.ndarray), name)()

    return method


class DeviceArray(np.ndarray):
    __bool__, __int__, __float__, __index__, item, tolist = map(
        _waits, ("__bool__", "__int__", "__float__", "__index__", "item", "tolist")
    )
    get = _waits("copy")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        with np.errstate(all="ignore"):
            options = {key: _plain(value) for key, value in options.items()}
            return _on_device(getattr(ufunc, method)(*_plain(inputs), **options))

    def __array_function__(self, function, types, args, kwargs):
        raise TypeError(f"numpy.{function.__name__} was called on a device array")

    def __getitem__(self, key):
        Traffic.waits += getattr(key, "dtype", None) == np.bool_
        return _on_device(self.view(np.ndarray)[_plain(key)])

    def __setitem__(self, key, value):
        self.view(np.ndarray)[_plain(key)] = _plain(value)

    def __repr__(self):
        return f"Device{self.view(np.ndarray)!r}"

    __str__ = __repr__


class _Namespace:
    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        found = getattr(self._module, name)
        if isinstance(found, ModuleType):
            return _Namespace(found)
        if not callable(found) or isinstance(found, type | np.ufunc) or name in ("finfo", "iinfo"):
            return found

        def call(*args, **options):
            Traffic.waits += name in _WAITING
            if name in _FROM_HOST and not isinstance(args[0], DeviceArray):
                Traffic.uploads += 1
                args = (np.array(args[0], dtype=options.get("dtype")).view(DeviceArray), *args[1:])
            result = found(*_plain(args), **{key: _plain(value) for key, value in options.items()})
            if name in ("empty", "empty_like"):
                result.ravel("K").view(np.uint8)[:] = 1 if result.dtype == np.bool_ else POISON
            return _on_device(result)

        return call


class EmulatedCuPy(libraries.CuPy):
    def __init__(self, driver):
        super().__init__(_Namespace(compat_numpy))
        self.driver = driver

    def address(self, array):
        return self.driver.register(array.view(np.ndarray))

    def card(self, array):
        return 0


class _PoisonedTorch:
    def __getattr__(self, name):
        from array_api_compat import torch

        return getattr(torch, name)

    def empty(self, shape, **options):
        from array_api_compat import torch

        result = torch.empty(shape, **options)
        result.untyped_storage().fill_(1 if result.dtype == torch.bool else POISON)
        return result


class EmulatedTorch(libraries.Torch):
    def __init__(self, driver):
        super().__init__(_PoisonedTorch())
        self.driver = driver

    def hardware(self, array):
        return "cuda"

    def address(self, array):
        return self.driver.register(array.detach().numpy())

    def card(self, array):
        return 0

    def stream(self, array, cupy):
        return nullcontext()
