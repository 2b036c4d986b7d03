"""A job's report, as JSON values and as lines of text."""

import math
from typing import Any

_MAX_LISTED_ITEMS = 12


def to_json(value: Any) -> Any:
    """A value as JSON can hold it."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {name: to_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def format_section(title: str, value: Any) -> str:
    if title == "left_out":
        columns = [f"{name} ({reason})" for name, reason in value.get("columns", {}).items()]
        parts = [f"column{'s' * (len(columns) > 1)} {_format_value(columns, top=True)}"] if columns else []
        for unit in ("lines", "rows"):
            for reason, found in value.get(unit, {}).items():
                spans = [f"{first}-{last}" if last > first else first for first, last in found["ranges"]]
                several = found["count"] > 1
                count = f"{found['count']:,}, " * several
                parts.append(
                    f"{unit if several else unit[:-1]} {_format_value(spans, top=True)} ({count}{reason})"
                )
        value = "; ".join(parts)
    return f"  {title.replace('_', ' '):<12}{_format_value(value, top=True)}"


def _format_value(value: Any, top: bool = False) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name.replace('_', ' ')} {_format_value(item)}" for name, item in value.items())
    if isinstance(value, list):
        items = ", ".join(map(_format_value, value[:_MAX_LISTED_ITEMS])) + (
            ", ..." if len(value) > _MAX_LISTED_ITEMS else ""
        )
        return items if top else f"[{items}]"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        # Map coordinates need every digit.
        return f"{value:.1f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
    return str(value)
