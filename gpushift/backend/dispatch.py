"""Dispatch: choose an op's Numba, CUDA or portable twin by its first argument."""

import warnings
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from typing import Any, Literal, ParamSpec, TypeVar

import numpy as np

from gpushift.backend import launcher
from gpushift.backend.arrays import device, move_like, to_host
from gpushift.backend.libraries import Array, is_tensor, library
from gpushift.backend.settings import kernel_policy

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Path = Literal["cpu", "cuda", "portable"]

_INSTALL_CUPY = "install gpushift's `cuda12` or `cuda13` extra, whichever matches the driver"
_portable_twins: dict[Callable[..., Any], Callable[..., Any]] = {}


def choose_path(array: Array) -> Path:
    """Which twin of an op serves this array."""
    policy = kernel_policy()
    if policy == "off":
        return "portable"
    hardware = library(array).hardware(array)
    if hardware == "cpu" or (hardware == "cuda" and launcher.load_cupy()):
        return hardware
    if policy == "require":
        reason = f"CuPy is missing: {_INSTALL_CUPY}" if hardware == "cuda" else "it has none"
        raise RuntimeError(f"kernels are required for an array on {device(array)}, but {reason}")
    if hardware == "cuda":
        _warn_of_missing_cupy()
    return "portable"


@cache
def _warn_of_missing_cupy() -> None:
    warnings.warn(f"CUDA tensors take a slower path without CuPy: {_INSTALL_CUPY}", stacklevel=2)


def op(portable: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Route calls to the function of the same name in the cpu.py or cuda.py beside `portable`.

    The first argument chooses. A twin that is absent, or returns NotImplemented, leaves the work to
    `portable`. The CPU twin sees tensors as NumPy views, inside tuples too.
    """
    package = portable.__module__.rpartition(".")[0]

    @cache
    def load_twin(path: Path) -> Any:
        return getattr(import_module(f"{package}.{path}"), portable.__name__, None)

    @wraps(portable)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        path = choose_path(args[0])
        if path == "portable" or load_twin(path) is None:
            return portable(*args, **kwargs)
        if path == "cpu" and is_tensor(args[0]):
            result = load_twin(path)(*_map_arrays(to_host, args), **_map_arrays(to_host, kwargs))
            result = _map_arrays(lambda array: move_like(array, args[0]), result)
        else:
            result = load_twin(path)(*args, **kwargs)
        return portable(*args, **kwargs) if result is NotImplemented else result

    _portable_twins[dispatch] = portable
    return dispatch


def get_portable(function: Callable[..., Any]) -> Any:
    """The portable twin of an op, or None if `function` is not an op."""
    return _portable_twins.get(function)


def _map_arrays(convert: Callable[[Array], Array], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_arrays(convert, item) for key, item in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_map_arrays(convert, item) for item in value)
    return convert(value) if isinstance(value, np.ndarray) or is_tensor(value) else value
