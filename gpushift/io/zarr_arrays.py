"""What images and tables share of Zarr: opening a local store, its missing values, and reading a block."""

import base64
import os
import struct
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import zarr

from gpushift.core.images import find_fill_values
from gpushift.io.files import FileError, PathLike, translate_errors

_XARRAY_FLOAT = struct.Struct("<d")  # In Base64, this is how xarray writes a float as `_FillValue`.


def translate_store_errors(path: PathLike) -> AbstractContextManager[None]:
    kinds = ValueError, KeyError, TypeError, IndexError, OSError, struct.error
    return translate_errors(path, "is a damaged Zarr store", *kinds)


def open_store(path: PathLike) -> Any:
    return zarr.open(zarr.storage.LocalStore(os.path.abspath(path), read_only=True), mode="r")


def get_dimension_names(array: Any) -> Any:
    return getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")


def find_nodata(array: Any) -> list[Any]:
    """The values that mark missing data. The store's own `fill_value` does only in xarray's use of Zarr 2."""
    attrs = dict(array.attrs)
    if isinstance(fill := attrs.get("_FillValue"), str):
        attrs["_FillValue"] = None if fill == "NaN" else _XARRAY_FLOAT.unpack(base64.b64decode(fill))[0]
    elif "_ARRAY_DIMENSIONS" in attrs and array.metadata.zarr_format == 2:
        attrs.setdefault("_FillValue", array.metadata.fill_value)
    return find_fill_values(attrs, array.dtype)


def describe_nodata(nodata: float | None, dtype: np.dtype) -> dict[str, Any]:
    """The attribute from which `find_nodata` and xarray read it."""
    if nodata is None or not (dtype.kind == "f" or float(nodata).is_integer()):
        return {}
    encoded = base64.b64encode(_XARRAY_FLOAT.pack(nodata)).decode() if dtype.kind == "f" else int(nodata)
    return {"_FillValue": encoded}


def read_block(path: PathLike, array: Any, index: tuple[slice, ...]) -> np.ndarray:
    if not array.store.root.is_dir():  # Zarr would take every chunk for a blank one.
        raise FileError(
            path, f"a worker finds no {array.store.root}: workers must see it under the same name"
        )
    with translate_errors(path, "has a damaged chunk", Exception):
        block = array[index]
    return block if block.dtype.isnative else block.astype(block.dtype.newbyteorder("="))
