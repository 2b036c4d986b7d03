"""Saved timings as the tables of docs/performance.md."""

import json
import re
from pathlib import Path
from typing import Any

from bench.results import FOLDER

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
HEADER = "| Job | gpushift, ms | Fastest peer | Peer, ms | Ratio | Target |\n|---|--:|---|--:|--:|--:|"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def row(case: dict[str, Any]) -> str:
    ours = f"{_figure(case['gpushift']['median_ms'])} ± {case['gpushift']['spread_ms'] / 2:.2g}"
    peer = ["", "", ""]
    if case["peers"]:
        name, times = min(case["peers"].items(), key=lambda item: item[1]["median_ms"])
        scaled = " (scaled)" if times["scaled_by"] != 1 else ""
        peer = [name + scaled, _figure(times["median_ms"]), f"{_figure(case['ratio'])}×"]
    target = ""
    if case["target_ms"]:
        target = f"{case['target_ms']:g} ms" + ", missed" * (
            case["gpushift"]["median_ms"] > case["target_ms"]
        )
    elif case["target_ratio"] and case["ratio"]:
        target = f"{case['target_ratio']:g}×" + ", missed" * (case["ratio"] < case["target_ratio"])
    return "| " + " | ".join([case["name"], ours, *peer, target]) + " |"


def markdown(rows: list[dict[str, Any]]) -> list[str]:
    """A table whose headings are the rows' keys."""
    lines = [
        "| " + " | ".join(map(str, cells)) + " |" for cells in (rows[0], *(row.values() for row in rows))
    ]
    return [lines[0], "|---|" + "--:|" * (len(rows[0]) - 1), *lines[1:]]


def refresh_page() -> None:
    """Rewrite what stands between `<!-- NAME -->` and `<!-- end -->` from bench/results/NAME.json."""

    def table(match: re.Match[str]) -> str:
        saved = json.loads((FOLDER / f"{match[1]}.json").read_text(encoding="utf-8"))
        lines = [HEADER, *map(row, saved["cases"])] if "cases" in saved else markdown(saved["rows"])
        return "\n".join([f"<!-- {match[1]} -->", *lines, "<!-- end -->"])

    text = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(
        re.sub(r"<!-- (\S+) -->\n.*?<!-- end -->", table, text, flags=re.DOTALL), encoding="utf-8"
    )
