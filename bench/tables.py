"""Saved timings as tables: all of them in bench/results/README.md, and some rows in docs/performance.md."""

import json
import re
from pathlib import Path
from typing import Any

from bench.results import FOLDER

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
FULL_TABLES = FOLDER / "README.md"
HEADER = "| Job | gpushift, ms | Peer | Peer, ms | Ratio | Target |\n|---|--:|---|--:|--:|--:|"

_OPENING = """# All timings

`python -m bench --page` writes this page from the files beside it, which have every peer and version.
[Performance](../../docs/performance.md) gives the method. The peer is the fastest of those that ran.
A target is the ratio or the time that the project aims for."""
# By a word of the file's name: what its figures mean, where that differs from the usual method.
_NOTES = {
    "1thread": "With `OMP_NUM_THREADS=1`, which also holds OpenCV to one thread. "
    "scikit-learn's `n_jobs=-1` keeps every core.",
    "portable": 'Tensors with `kernels="off"`, beside the plain torch code that a user would write.',
    "command": "Each run is a new process. On small inputs the peer only imports the job's libraries. "
    "On large ones it is a bare script that reads, calls gpushift and writes.",
    "dask": "The peer is the same call in memory. Results are left in chunks.",
    "family": "The peers are plain vectorised versions, in `bench/cases/family.py`.",
    "reading": 'The peer is the bare library call, with no checks. "To a density" is `io.read_table` and '
    '`kde` in a running program. "To a map" is the command in a new process, beside a script that only '
    "reads and calls `kde`.",
    "scaling": "From `python -m bench.scaling`. Memory is the peak that `tracemalloc` sees, with the result.",
    "shapes": "Each is beside gpushift's usual call on as many values: 1,024 × 1,024 float32 for the "
    "filters, 512 × 512 RGB for segmentation, and half a million 2-D points.",
    "startup": "From `python -m bench.startup`: the time to import NumPy and gpushift and make one call.",
    "tensors": "The peer is the same call on a NumPy array.",
}


def _format_figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _format_line(cells: Any) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def _tabulate_case(case: dict[str, Any]) -> dict[str, str]:
    ours = case["gpushift"]
    spread = f" ± {ours['spread_ms'] / 2:.2g}" if ours["runs"] > 1 else " (one run)"
    cells = {"Job": case["name"], "gpushift, ms": _format_figure(ours["median_ms"]) + spread}
    cells |= dict.fromkeys(["Peer", "Peer, ms", "Ratio", "Target"], "")
    if case["peers"]:
        name, times = min(case["peers"].items(), key=lambda item: item[1]["median_ms"])
        cells["Peer"] = name + " (scaled)" * (times["scaled_by"] != 1)
        cells["Peer, ms"] = _format_figure(times["median_ms"])
        cells["Ratio"] = f"{_format_figure(case['ratio'])}×"
    if case["target_ms"]:
        cells["Target"] = f"{case['target_ms']:g} ms" + ", missed" * (ours["median_ms"] > case["target_ms"])
    elif case["target_ratio"] and case["ratio"]:
        cells["Target"] = f"{case['target_ratio']:g}×" + ", missed" * (case["ratio"] < case["target_ratio"])
    return cells


def row(case: dict[str, Any]) -> str:
    """One line under HEADER."""
    return _format_line(_tabulate_case(case).values())


def markdown(rows: list[dict[str, Any]]) -> list[str]:
    """A table whose headings are the rows' keys."""
    rule = "".join("---|" if not index or key == "Peer" else "--:|" for index, key in enumerate(rows[0]))
    return [_format_line(rows[0]), f"|{rule}", *(_format_line(cells.values()) for cells in rows)]


def _get_rows(saved: dict[str, Any]) -> list[dict[str, Any]]:
    return saved.get("rows") or [_tabulate_case(case) for case in saved.get("cases", [])]


def render_full_tables(folder: Path = FOLDER) -> str:
    blocks = [_OPENING]
    for path in sorted(folder.glob("*.json"), key=lambda path: path.stem):
        saved = json.loads(path.read_text(encoding="utf-8"))
        if rows := _get_rows(saved):
            machine = saved["machine"]
            hardware = machine["gpus"][0]["name"] if "gpu" in path.stem else machine["cpu"]
            notes = [f"On {hardware}, at commit {machine['commit']}."]
            notes += [_NOTES[word] for word in path.stem.split("-") if word in _NOTES]
            blocks += [f"## {path.stem}", " ".join(notes), "\n".join(markdown(rows))]
    return "\n\n".join(blocks) + "\n"


def render_page(text: str, folder: Path = FOLDER) -> str:
    """Update each table between `<!-- NAME -->` and `<!-- end -->` from NAME.json.

    A table keeps the rows that it has, found by their first cell. To add one, write `| its name |`.
    """

    def update(match: re.Match[str]) -> str:
        saved = json.loads((folder / f"{match[1]}.json").read_text(encoding="utf-8"))
        by_name = {str(next(iter(cells.values()))): cells for cells in _get_rows(saved)}
        names = [line.split("|")[1].strip() for line in match[2].splitlines()[2:]]
        if missing := [name for name in names if name not in by_name]:
            raise ValueError(f"{PAGE.name} has rows that {match[1]}.json lacks: {missing}")
        filled = {key for name in names for key, cell in by_name[name].items() if cell != ""} - {"Target"}
        rows = [{key: cell for key, cell in by_name[name].items() if key in filled} for name in names]
        return "\n".join([f"<!-- {match[1]} -->", *markdown(rows), "<!-- end -->"])

    return re.sub(r"<!-- (\S+) -->\n(.*?)<!-- end -->", update, text, flags=re.DOTALL)


def refresh_page() -> None:
    FULL_TABLES.write_text(render_full_tables(), encoding="utf-8")
    PAGE.write_text(render_page(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
