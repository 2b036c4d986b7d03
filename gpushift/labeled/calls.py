"""A public call with its arguments by name, and results that carry labels."""

import inspect
import sys
from functools import cache
from typing import Any

_find_signature = cache(inspect.signature)


class Call:
    """`arguments` has only those that were given. `data` is the first, after `self`."""

    def __init__(self, public: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._public, signature = public, _find_signature(public)
        self._bound = signature.bind(*args, **kwargs)
        self.name, self.arguments = public.__name__, self._bound.arguments
        self.first = next((name for name in signature.parameters if name != "self"), "")
        self.data: Any = self.arguments.get(self.first)
        self.owner: Any = self.arguments.get("self")
        self.labeling = getattr(self.owner, "_labeling", None)

    def run(self, **changes: Any) -> Any:
        """The plain call, with some arguments changed."""
        self.arguments.update(changes)
        if self.owner is not None:
            self.arguments["self"] = getattr(self.owner, "_plain", self.owner)
        # Unchanged data would come back here. Other data may be a Dask array, which has its own route.
        is_routed = self.owner is None and self.first in changes
        function = self._public if is_routed else self._public.__wrapped__
        return function(*self._bound.args, **self._bound.kwargs)


def with_labeling(result: Any, labeling: Any, **attributes: Any) -> Any:
    """A twin of a result with some attributes replaced. Its methods come here, and run on the original."""
    twin = object.__new__(type(result))
    vars(twin).update(vars(result), _plain=result, _labeling=labeling, **attributes)
    return twin


def is_a(value: object, class_name: str) -> bool:
    """`isinstance`, without importing the feature that has the class."""
    return any(base.__name__ == class_name for base in type(value).__mro__)


def is_data_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("xarray"), "DataArray", ()))
