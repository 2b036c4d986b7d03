"""What stands in for an instance of a class of gpushift 0.1.0."""

from typing import Any, Self


class Record:
    """An object's attributes as its own, or a NamedTuple's values as `items`."""

    items: tuple[Any, ...]

    def __new__(cls, *items: Any) -> Self:
        record = super().__new__(cls)
        record.items = items
        return record

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the stored {type(self).__name__} has no {name}")
