"""Dates and durations as numbers of seconds, and back. Dates count from 1970, in UTC."""

import datetime
from typing import Any

import numpy as np

DATE, DURATION = "datetime64[us]", "timedelta64[us]"

_KINDS = {"M": DATE, "m": DURATION}


def find_time_kind(values: np.ndarray) -> str | None:
    """DATE, DURATION, or None for anything else."""
    if values.dtype != object:
        return _KINDS.get(values.dtype.kind)
    first = next((value for value in values.flat if value is not None), None)
    if isinstance(first, datetime.date | np.datetime64):
        return DATE
    return DURATION if isinstance(first, datetime.timedelta | np.timedelta64) else None


def to_seconds(values: Any, kind: str, name: str) -> np.ndarray:
    """Numbers are seconds already. A date may be text, as in ISO 8601."""
    array = np.asarray(values)
    if array.dtype.kind in "iuf":
        return array
    if find_time_kind(array) != kind and not (kind == DATE and array.dtype.kind == "U"):
        raise TypeError(f"{name} must hold {'dates' if kind == DATE else 'durations'}, not {array.dtype}")
    if array.dtype.kind in "OU":
        array = np.array([*map(_drop_zone, array.flat)], kind).reshape(array.shape)
    return np.asarray((array - np.zeros((), array.dtype)) / np.timedelta64(1, "s"))


def from_seconds(seconds: np.ndarray, kind: str) -> np.ndarray:
    return np.round(np.asarray(seconds, np.float64) * 1e6).astype(np.int64).astype(kind)


def _drop_zone(value: Any) -> Any:
    if value != value:  # NaN, or pandas's NaT.
        return None
    return value.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(value, "tzinfo", None) else value
