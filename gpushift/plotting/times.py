"""Ticks for an axis whose numbers are seconds: dates since 1970, or durations."""

from typing import Any

import numpy as np
from matplotlib import dates, ticker

_SECONDS = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}
_MIN_UNITS = 3  # That an axis of durations spans, in the unit that it is shown in.
_MAX_TICKS = 7


def show_times(axis: Any, *, is_date: bool, zone: str | None) -> None:
    if is_date:
        ticks = dates.AutoDateLocator(zone, minticks=3, maxticks=_MAX_TICKS)
        origin, unit = dates.date2num(np.datetime64(0, "s")), _SECONDS["days"]
        text: ticker.Formatter = dates.ConciseDateFormatter(ticks, zone)
    else:
        span = np.ptp(axis.get_view_interval())
        name = next((name for name, length in _SECONDS.items() if span >= _MIN_UNITS * length), "seconds")
        origin, unit, text = 0.0, _SECONDS[name], ticker.StrMethodFormatter("{x:g}")
        axis.label.set_text(f"{axis.get_label_text()} ({name})")
    axis.set_major_locator(_Locator(ticks if is_date else ticker.MaxNLocator(_MAX_TICKS), origin, unit))
    axis.set_major_formatter(_Formatter(text, origin, unit))
    axis.set_minor_locator(ticker.NullLocator())


class _Locator(ticker.Locator):
    """Another locator, which counts in units of so many seconds from its own origin."""

    def __init__(self, inner: ticker.Locator, origin: Any, unit: float) -> None:
        self._inner, self._origin, self._unit = inner, origin, unit

    def __call__(self) -> Any:
        ends: Any = np.sort(self.axis.get_view_interval()) / self._unit + self._origin  # type: ignore[union-attr]
        if isinstance(self._inner, dates.DateLocator):
            ends = dates.num2date(ends, self._inner.tz)
        return (np.asarray(self._inner.tick_values(*ends)) - self._origin) * self._unit


class _Formatter(ticker.Formatter):
    def __init__(self, inner: ticker.Formatter, origin: Any, unit: float) -> None:
        self._inner, self._origin, self._unit = inner, origin, unit

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self._inner(x / self._unit + self._origin, pos)

    def format_ticks(self, values: Any) -> list[str]:
        return self._inner.format_ticks([value / self._unit + self._origin for value in values])

    def get_offset(self) -> str:
        return self._inner.get_offset()
