"""A DataArray's missing values. NumPy's functions here also work on Dask and CuPy arrays."""

from typing import Any

import numpy as np

from gpushift.backend.libraries import Array
from gpushift.core.images import find_fill_values


def find_valid(data: Array, attrs: dict[Any, Any]) -> Array | None:
    """Where the data is neither NaN nor a fill value, or None if that is known to be everywhere."""
    valid = ~np.isnan(data) if data.dtype.kind == "f" else None
    for fill in find_fill_values(attrs, data.dtype):
        valid = data != fill if valid is None else valid & (data != fill)
    return None if valid is None or (not hasattr(data, "dask") and valid.all()) else valid  # synchronize


def with_nan(data: Array, valid: Array | None) -> Array:
    """As floats that hold every value, with NaN for the missing ones."""
    return data if valid is None else np.where(valid, data.astype(np.result_type(data.dtype, "f4")), np.nan)


def restore_missing(result: Array, data: Array, missing: Array | None, attrs: dict[Any, Any]) -> Array:
    """Missing values stay missing, and a whole number that has become a fill value moves off it."""
    for fill in find_fill_values(attrs, data.dtype) if result.dtype.kind in "iu" else ():
        step = (data > fill).astype(result.dtype) - (data < fill).astype(result.dtype)
        result = np.where(result == fill, result + step, result)
    return result if missing is None else np.where(missing, data, result)
