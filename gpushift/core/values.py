"""Turning what users pass into arrays and numbers, or into an error that names the cause."""

import math
from collections.abc import Callable, Collection
from functools import lru_cache, wraps
from typing import Any, TypeVar

import numpy as np

from gpushift.backend.arrays import dtype_name, is_device_array, move_like, namespace
from gpushift.backend.libraries import Array

_Result = TypeVar("_Result")
_NATIVE_REAL_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))
_IMMUTABLE_TYPES = frozenset({int, float, bool, str, type(None)})


def cache_scalars(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Cache calls whose arguments are all immutable scalars. Others, such as arrays, may change in place."""
    cached = lru_cache(maxsize=256, typed=True)(function)

    @wraps(function)
    def call(*args: Any) -> _Result:
        return cached(*args) if _IMMUTABLE_TYPES.issuperset(map(type, args)) else function(*args)

    return call


def as_array(value: Any, name: str) -> Array:
    """A real array, left on its device. Lists and data frames become NumPy arrays.

    A masked array gives its data: see `get_mask` for its mask.
    """
    if type(value) is np.ndarray and value.dtype in _NATIVE_REAL_DTYPES:
        return value
    if not is_device_array(value):
        value = _convert_with_numpy(value, name)
    if "complex" in dtype_name(value):
        raise TypeError(f"{name} must hold real numbers, not {dtype_name(value)}")
    return value


def _stack_on_device(items: list[Any] | tuple[Any, ...], name: str) -> Array:
    """A sequence that holds arrays which NumPy cannot read, such as the scalars of a GPU's reductions."""
    parts = [as_array(item, name) for item in items]
    like = next((part for part in parts if is_device_array(part)), None)
    if like is None or len({tuple(part.shape) for part in parts}) > 1:
        raise TypeError(f"{name} must be a rectangular array of numbers")
    return namespace(like).stack([move_like(part, like) for part in parts])


def _convert_with_numpy(value: Any, name: str) -> Array:
    try:
        array = np.asarray(value)
        if array.dtype == object and array.ndim:  # Data frames of mixed or nullable columns.
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        if isinstance(error, TypeError) and isinstance(value, list | tuple):
            return _stack_on_device(value, name)
        raise TypeError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biufc":
        found = array.dtype if array.ndim else type(value).__name__
        raise TypeError(f"{name} must be an array of numbers, not {found}")
    if array.dtype.kind == "f" and array.itemsize > 8:
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_array_like(value: Any, name: str, like: Array) -> Array:
    """`as_array`, moved to the library and device of `like`. For weights and masks."""
    return move_like(as_array(value, name), like)


def get_mask(value: Any) -> np.ndarray | None:
    """Where a NumPy masked array is masked, or None for any other input."""
    return np.ma.getmaskarray(value) if isinstance(value, np.ma.MaskedArray) else None


def as_number(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number from `low` to `high`."""
    try:
        number = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    if not low <= number <= high:
        bound = f"at least {low:,}" if number < low else f"at most {high:,}"
        raise ValueError(f"{name} must be {bound}, not {value}")
    return number


def as_positive(value: Any, name: str, high: float = math.inf) -> float:
    """A finite number above 0, up to `high`."""
    number = as_number(value, name, high=high)
    if number <= 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return number


def as_integer(value: Any, name: str, low: float = 0, high: float = math.inf) -> int:
    """An integer from `low` to `high`. A float such as 3.0 is accepted."""
    number = as_number(value, name, low, high)
    if not number.is_integer():
        raise ValueError(f"{name} must be a whole number, not {value}")
    return int(number)


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def is_sequence(value: Any) -> bool:
    """Whether an argument holds several values rather than one."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def per_axis(value: Any, name: str, count: int) -> list[Any]:
    """One value for each of `count` axes, from a single value or a sequence."""
    if not is_sequence(value):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{name} must be one value, or one for each of the {count} axes, not {len(value)}")
    return list(value)
