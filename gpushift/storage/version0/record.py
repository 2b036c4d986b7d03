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


class Opaque(Record):
    """Stands in for a function or object of another library. It keeps what it is given, and runs nothing."""

    state: Any = None

    def __new__(cls, *items: Any, **_: Any) -> Self:
        return super().__new__(cls, *items)

    def __call__(self, *items: Any) -> "Opaque":
        return Opaque(self, *items)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def extend(self, items: Any) -> None:
        pass
