"""The names and types of a table's columns. pandas and polars are read through what they have in common."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, Self

import numpy as np

from gpushift.backend.arrays import to_host
from gpushift.backend.libraries import Array
from gpushift.core.values import as_array
from gpushift.labeled.calls import is_data_array
from gpushift.labeled.times import DATE, DURATION, find_time_kind, from_seconds, to_seconds
from gpushift.storage.state import State


class Column(NamedTuple):
    name: str | None
    kind: str | None = None  # DATE or DURATION. None is numbers.
    zone: str | None = None


def is_frame(value: object) -> bool:
    return hasattr(type(value), "columns")


@dataclass(frozen=True)
class Columns:
    each: tuple[Column, ...]
    library: str | None  # Of a data frame: "pandas" or "polars".

    @classmethod
    def describe(cls, table: Any) -> Self:
        parts = _split(table)
        each = [Column(name, find_time_kind(_to_numpy(part[:100])), _find_zone(part)) for name, part in parts]
        library = ("pandas" if hasattr(table, "iloc") else "polars") if is_frame(table) else None
        return cls(tuple(each), library)

    @property
    def names(self) -> list[Any] | None:
        """None unless every column has a name of its own."""
        names = [column.name for column in self.each]
        return names if len(set(names) - {None}) == len(names) else None

    @property
    def titles(self) -> list[str]:
        return self.names or [f"axis_{axis}" for axis in range(len(self.each))]

    @property
    def has_times(self) -> bool:
        return any(column.kind for column in self.each)

    def select(self, axes: list[int]) -> Self:
        return type(self)(tuple(self.each[axis] for axis in axes), self.library)

    def find(self, name: Any) -> int:
        if name not in (self.names or ()):
            raise ValueError(f"there is no column {name!r} among {self.names}")
        return (self.names or []).index(name)

    def to_array(self, table: Any) -> Array:
        """Numbers, in these columns' order. A table with names is matched by them, and others by position."""
        if not (is_frame(table) or self.has_times or _find_names(table)):
            return self._convert(Column(None), table) if hasattr(table, "to_numpy") else table
        if len(self.each) == 1 and not is_frame(table):
            return self._convert(self.each[0], table)
        if is_frame(table) and not self.has_times and _find_names(table) == self.names:
            with suppress(TypeError):  # One call is quicker. Otherwise the error names the column.
                return as_array(table, "points")
        parts = _split(table, is_row=True)
        if self.names and (names := _find_names(table)):
            if absent := [name for name in self.names if names.count(name) != 1]:
                raise ValueError(
                    f"points must have the column {absent[0]!r} once, like the data, but has {names}"
                )
            parts = [parts[names.index(name)] for name in self.names]
        if len(parts) != len(self.each):
            raise ValueError(f"points must have {len(self.each)} columns, like the data, not {len(parts)}")
        return np.stack([self._convert(self.each[k], part) for k, (_, part) in enumerate(parts)], -1)

    @staticmethod
    def _convert(column: Column, part: Any) -> Array:
        name = "points" if column.name is None else f"column {column.name!r}"
        if is_data_array(part) and not column.kind:
            return part.data
        values = _to_numpy(part)
        return to_seconds(values, column.kind, name) if column.kind else as_array(values, name)

    def convert_option(self, value: Any, name: str) -> Any:
        """An argument with an entry for each column, which may go by name, and may hold times."""
        if isinstance(value, Mapping):
            if name in ("bandwidth", "shape") and len(value) < len(self.each):
                raise ValueError(f"{name} must have an entry for each of the columns {self.names}")
            by_place = {self.find(key): item for key, item in value.items()}
            value = [by_place.get(place) for place in range(len(self.each))]
        if not self.has_times or name not in ("bandwidth", "bounds") or isinstance(value, str):
            return value
        kinds = [column.kind and (DURATION if name == "bandwidth" else column.kind) for column in self.each]
        if len(set(kinds)) == 1:
            return _convert_times(value, kinds[0], name)
        if not isinstance(value, list | tuple | np.ndarray | None) or (
            value is not None and len(value) != len(kinds)
        ):
            raise ValueError(f"the columns are not all times, so {name} needs an entry for each")
        return (
            value
            if value is None
            else [_convert_times(*pair, name) for pair in zip(value, kinds, strict=True)]
        )

    def restore_axis(self, axis: int, values: Array) -> Array:
        kind = self.each[axis].kind
        return from_seconds(to_host(values), kind) if kind else values  # synchronize

    def restore_points(self, points: Array) -> Any:
        """Points with times go back in a data frame, or in an array of times if they came in one."""
        if not self.has_times:
            return points
        if self.library is None:
            return self.restore_axis(0, points)
        return self.make_frame([self.restore_axis(axis, points[:, axis]) for axis in range(len(self.each))])

    def make_frame(self, columns: list[Array], **more: Array) -> Any:
        names, library = self.titles, import_module(self.library or "pandas")
        frame = {name: library.Series(values) for name, values in zip(names, columns, strict=True)}
        for name, column in zip(names, self.each, strict=True):
            if column.zone and self.library == "polars":
                frame[name] = frame[name].dt.replace_time_zone("UTC").dt.convert_time_zone(column.zone)
            elif column.zone:
                frame[name] = frame[name].dt.tz_localize("UTC").dt.tz_convert(column.zone)
        return library.DataFrame(frame | {name + "_" * (name in frame): item for name, item in more.items()})

    def to_state(self) -> State:
        return {"kind": "columns", "each": [*map(list, self.each)], "library": self.library}

    @classmethod
    def from_state(cls, state: State) -> Self:
        library = state["library"] if state["library"] in ("pandas", "polars") else None
        return cls(tuple(Column(*column) for column in state["each"]), library)


def _find_names(table: Any) -> list[str] | None:
    """Of a frame's columns, of the entries of one of its rows, or of a DataArray's last coordinate."""
    if is_frame(table):
        names = list(table.columns)
    elif is_data_array(table):
        names = table[table.dims[-1]].values.tolist() if table.ndim else []
    else:
        names = list(table.index) if hasattr(table, "iloc") and table.index.dtype.kind in "OT" else []
    return names if names and all(isinstance(name, str) for name in names) else None


def _split(table: Any, *, is_row: bool = False) -> list[tuple[str | None, Any]]:
    """Each column with its name. One axis is a column, unless it `is_row`."""
    names: Any = _find_names(table)
    if is_frame(table):
        parts = [part for _, part in table.items()] if hasattr(table, "iloc") else table.get_columns()
    else:
        array = (
            table if hasattr(table, "dtype") and (is_data_array(table) or not is_row) else _to_numpy(table)
        )
        if len(array.shape) < 2 and not is_row:
            name = getattr(table, "name", None)
            return [(name if isinstance(name, str) and name else None, table)]
        parts = [array[..., axis] for axis in range(array.shape[-1])]
    return list(zip(names or [None] * len(parts), parts, strict=True))


def _find_zone(part: Any) -> str | None:
    dtype = getattr(part, "dtype", None)
    zone = getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)
    return zone and str(zone)


def _to_numpy(part: Any) -> np.ndarray:
    if hasattr(getattr(part, "dtype", None), "tz"):  # pandas would give an object for each date.
        return part.to_numpy(DATE)
    return np.asarray(part.to_numpy() if hasattr(part, "to_numpy") else part)


def _convert_times(value: Any, kind: str | None, name: str) -> Any:
    if kind is None or value is None:
        return value
    if isinstance(value, list | tuple):
        return [_convert_times(item, kind, name) for item in value]
    return to_seconds(_to_numpy(value), kind, name).tolist()
