"""States as .npz files: a JSON header, and one entry for each array."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gpushift.backend.arrays import detach, to_host, zeros
from gpushift.backend.libraries import Array
from gpushift.core.values import as_array
from gpushift.storage import version0
from gpushift.storage.state import VERSION, get_state, map_arrays, public_name, restore

_HEADER, _ARRAY = "gpushift.json", "$array"
_ZIP_MAGIC = b"PK"


def save(result: object, path: str | os.PathLike[str]) -> None:
    """Write a result, accumulator, estimator or tracker to a versioned .npz file of plain arrays.

    Parameters
    ----------
    result : object
        What a function or class of gpushift gave, on any device.
    path : str or path
        The file, under exactly this name. An existing one is replaced only once the new one is whole.

    Examples
    --------
    >>> import tempfile, gpushift as gs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gs.save(gs.cam_shift([[0, 1, 1], [0, 1, 1]], [0, 0, 2, 2]), f"{folder}/box.npz")
    ...     type(gs.load(f"{folder}/box.npz")).__name__
    'CamShiftResult'
    """
    name, path, arrays = public_name(getattr(result, "_plain", result)), Path(path), dict[str, Any]()

    def set_aside(array: Array, key: str) -> dict[str, str]:
        arrays[key] = to_host(array)  # synchronize
        assert not arrays[key].dtype.hasobject, f"{key} would be pickled"
        return {_ARRAY: key}

    state = map_arrays(set_aside, get_state(result))
    header = json.dumps({"class": name, "version": VERSION, "state": state})
    arrays[_HEADER] = np.array(header.encode())
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with partial.open("wb") as file:
            np.savez(file, **arrays)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], *, like: Array | None = None) -> object:
    """Open what `save` wrote, or a pickle of one of gpushift's objects, from this or any earlier release.

    A .npz file runs no code. A pickle may name only gpushift's own classes and arrays.

    Parameters
    ----------
    path : str or path
        The file.
    like : array, optional
        The object gives its results in this array's library and on its device. By default, NumPy arrays.

    Returns
    -------
    object
        Of the class that was saved.
    """
    like = np.zeros(0) if like is None else zeros((0,), None, detach(as_array(like, "like")))
    with open(path, "rb") as file:
        read = _read_npz if file.peek(2).startswith(_ZIP_MAGIC) else version0.read_pickle
        try:
            name, version, state = read(file)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"cannot load {os.fspath(path)}: {error}") from error
    return restore(name, version, state, like)


def _read_npz(file: BinaryIO) -> tuple[str, int, dict[str, Any]]:
    with np.load(file, allow_pickle=False) as arrays:
        if _HEADER not in arrays:
            raise ValueError("it is an archive, but not one that gpushift.save wrote")
        header = json.loads(
            arrays[_HEADER].item(), object_hook=lambda item: arrays[item[_ARRAY]] if _ARRAY in item else item
        )
    return header["class"], header["version"], header["state"]
