"""Format version 0: pickles that name the inner classes of gpushift 0.1.0.

They are read into inert records, which a module for each feature turns into states of version 1. Those
modules import nothing from the features, and so hold still while the features change.
"""

import io
import pickle
from collections.abc import Callable
from functools import cache
from typing import Any, BinaryIO

import numpy as np

from gpushift.storage.state import State
from gpushift.storage.version0 import clustering, density, segmentation, tracking
from gpushift.storage.version0.record import Opaque, Record

_FEATURES = clustering, density, segmentation, tracking
# By a public class's module and name, the function from its record to its state.
_CONVERTERS: dict[str, Callable[[Record], State]] = {
    name: convert for feature in _FEATURES for name, convert in feature.CONVERTERS.items()
}
_RECORDS = {*_CONVERTERS, *(name for feature in _FEATURES for name in feature.INNER_CLASSES)}
_ARRAY_PARTS = {
    "numpy.ndarray",
    "numpy.dtype",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy._core.numeric._frombuffer",
    "_codecs.encode",  # Bytes, under protocol 2.
    "__builtin__.bytes",
    "collections.OrderedDict",  # A tensor's hooks.
}


def _read_storage(data: bytes) -> Any:
    import torch

    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _read_tensor(storage: Any, offset: int, shape: Any, strides: Any, *_: Any) -> np.ndarray:
    import torch

    tensor = torch.empty(0, dtype=storage.dtype).set_(storage, offset, shape, strides)
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


class _Stated(tuple[str, int, State]):
    """What a pickle of version 1 or later holds."""


# Arrays of every library are read as NumPy arrays, so that no GPU is needed.
_STAND_INS: dict[str, Callable[..., Any]] = {
    "torch.storage._load_from_bytes": _read_storage,
    "torch._utils._rebuild_tensor_v2": _read_tensor,
    "cupy._core.core.array": np.asarray,
    "functools.partial": Opaque,  # This and getattr are in densities.
    "builtins.getattr": Opaque,
    "__builtin__.getattr": Opaque,
    "gpushift.storage.restore": lambda name, version, state, like: _Stated((name, version, state)),
}


@cache
def _record_class(name: str) -> type[Record]:
    return type(name, (Record,), {})


class _Unpickler(pickle.Unpickler):
    holds_dask_tasks = False

    def find_class(self, module: str, name: str) -> Any:
        full = f"{module}.{name}"
        self.holds_dask_tasks |= full == clustering.LAZY_CLUSTERING
        if full in _RECORDS:
            return _record_class(full)
        if full in _ARRAY_PARTS:
            return super().find_class(module, name)
        if full not in _STAND_INS and self.holds_dask_tasks:
            return Opaque
        if full not in _STAND_INS:
            raise pickle.UnpicklingError(
                f"it names {full}, which is no part of a stored object of gpushift's"
            )
        return _STAND_INS[full]


def read_pickle(file: BinaryIO) -> tuple[str, int, State]:
    """The public class's name, the format version and the state."""
    try:
        found = _Unpickler(file).load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"it is neither a .npz file nor a pickle that gpushift can open: {error}") from error
    if isinstance(found, _Stated):
        return found
    name = type(found).__name__
    if name not in _CONVERTERS:
        raise ValueError(f"it holds a {name}, not a result, accumulator, estimator or tracker")
    return name.rpartition(".")[2].removeprefix("Lazy"), 1, _CONVERTERS[name](found)
