"""The versioned state of a public object, which both `save` and pickling store.

A state is a dict of arrays, numbers, text, None, and lists and dicts of those. It names no class or
module, so code can move freely. A change to a released state raises VERSION, and adds its
migration to `restore`.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from types import FunctionType
from typing import Any, Self

import numpy as np

from gpushift.backend.arrays import to_host
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array

VERSION = 1
State = dict[str, Any]

_SPECIAL_METHODS = ("__init__", "__call__", "__copy__", "__deepcopy__")


class Stored:
    """A public class that can be saved and pickled. A NamedTuple defines the same three methods by itself."""

    _labeling: Any = None  # The labels of the input, if it had any. See `gpushift.labeled`.

    def __init_subclass__(cls, **options: Any) -> None:
        """The constructor and the public methods of gpushift's own classes are entry points."""
        super().__init_subclass__(**options)
        for name, method in list(vars(cls).items()) if cls.__module__.startswith("gpushift.") else ():
            if isinstance(method, FunctionType) and (name[0] != "_" or name in _SPECIAL_METHODS):
                setattr(cls, name, entry_point(method))

    def _to_state(self) -> tuple[State, Array]:
        """The state, whose arrays may be anywhere, and an array of the library and device of the results."""
        raise NotImplementedError

    @classmethod
    def _from_state(cls, state: State, like: Array) -> Self:
        """From a state of NumPy arrays that it may keep, an object that gives its results where `like` is."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_to_state(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._labeling is None:
            return self.__reduce__()
        function, (name, version, state, *place), *own = getattr(self, "_plain", self).__reduce__()
        return function, (name, version, _add_labeling(state, self), *place), *own


def get_state(value: Any) -> State:
    """All that `save` stores."""
    return _add_labeling(getattr(value, "_plain", value)._to_state()[0], value)


def _add_labeling(state: State, value: Any) -> State:
    labeling = getattr(value, "_labeling", None)
    return state | {"labeling": labeling.to_state()} if labeling else state


def map_arrays(convert: Callable[[Array, str], Any], value: Any, path: str = "state") -> Any:
    """A state with `convert(array, path)` for each array, lists for tuples, and plain Python numbers."""
    if isinstance(value, dict):
        return {key: map_arrays(convert, item, f"{path}/{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_arrays(convert, item, f"{path}/{index}") for index, item in enumerate(value)]
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "device"):
        return convert(value, path)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise TypeError(f"cannot store {path}: it is a {type(value).__name__}")


def public_class(name: str) -> Any:
    """The class of this name that can be stored, or None."""
    found = getattr(sys.modules["gpushift"], name, None)
    return found if isinstance(found, type) and hasattr(found, "_from_state") else None


def public_name(value: object) -> str:
    for base in type(value).__mro__:
        if base.__module__.startswith("gpushift.") and public_class(base.__name__) is base:
            return base.__name__
    found = type(value).__name__
    raise TypeError(f"only a result, accumulator, estimator or tracker can be saved, not a {found}")


def reduce_to_state(value: Any) -> tuple[Any, ...]:
    """`__reduce__`. The pickle keeps the library, the device, and a subclass with its own attributes."""
    name, (state, like) = public_name(value), value._to_state()
    state = map_arrays(lambda array, _: to_host(array), state)  # synchronize
    if type(value) is public_class(name):
        return restore, (name, VERSION, state, like)
    rebuilt = getattr(restore(name, VERSION, state, like, type(value)), "__dict__", {})
    own = {key: item for key, item in getattr(value, "__dict__", {}).items() if key not in rebuilt}
    return restore, (name, VERSION, state, like, type(value)), own or None


def restore(name: str, version: int, state: State, like: Array, subclass: Any = None) -> Any:
    """The object of the public class `name`, from a state of any version so far."""
    if version > VERSION:
        raise ValueError(f"this {name} has format version {version}, and needs a newer release of gpushift")
    if (kind := subclass or public_class(name)) is None:
        raise ValueError(f"gpushift stores no {name!r}")
    # `copy.copy` comes here too, and the copy must not share what the object updates in place.
    state = map_arrays(lambda array, _: np.array(array), state)
    labeling = state.pop("labeling", None)
    found = kind._from_state(state, like)
    return import_module("gpushift.labeled").restore_labels(found, labeling) if labeling else found


restore.__module__ = "gpushift.storage"  # The one name that stored pickles hold.
