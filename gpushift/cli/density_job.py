"""The work of `gpushift density`."""

from pathlib import Path
from typing import Any

import numpy as np

import gpushift as gs
from gpushift import io
from gpushift.backend.arrays import to_host
from gpushift.cli.inputs import AnyTable
from gpushift.cli.jobs import Job
from gpushift.cli.pictures import save_figure
from gpushift.io.files import open_output
from gpushift.plotting.figures import new_figure

_GRID_FORMATS = {1: "csv", 2: "tif", 3: "npz"}


def map_density(
    job: Job,
    table: AnyTable,
    settings: dict[str, Any],
    fractions: list[float],
    min_height: float | None,
    grid: str | None,
    crs: str | None,
) -> None:
    names = table.names
    if len(names) not in _GRID_FORMATS:
        raise ValueError(f"a density map has 1 to 3 --columns: choose among {', '.join(names[:20])}")
    grid = grid or _GRID_FORMATS[len(names)]
    if (grid == "tif" and len(names) != 2) or (crs and grid != "tif"):
        raise ValueError("grid.tif needs two --columns, and --crs needs grid.tif")
    system = crs and _parse_crs(crs)
    outputs = ["density.png", f"grid.{grid}", *["contours.csv"] * (len(names) < 3), "modes.csv"]
    with job.stage(job.folder, *outputs) as stage:
        job.progress.step("estimating")
        found = gs.kde(job.distribute(table.values), weights=job.distribute(table.weights), **settings)
        modes = found.modes(min_height)
        results = found(modes), found.levels(fractions), found.values
        heights, levels, values = map(to_host, results)  # synchronize
        modes, axes = to_host(modes), [to_host(axis).astype(np.float64) for axis in found.axes]
        chosen = {
            "bandwidth": found.bandwidth,
            "shape": values.shape,
            "bounds": [axis[[0, -1]] for axis in axes],
        }
        job.note("parameters", **settings | chosen, levels=fractions, min_height=min_height)
        job.note(
            "found",
            modes=len(modes),
            highest=modes[0] if len(modes) else None,
            density_at_levels=levels,
            mass_outside=found.mass_outside,
        )

        job.progress.step("writing")
        io.write_table(stage / "modes.csv", [*zip(names, modes.T, strict=True), ("density", heights.ravel())])
        _write_grid(stage / f"grid.{grid}", names, axes, values, system)
        if len(names) == 1:
            lines = [_find_intervals(axes[0], values, level) for level in levels]
            _write_contours(stage / "contours.csv", names, fractions, levels, lines)
        elif len(names) == 2:
            _write_contours(stage / "contours.csv", names, fractions, levels, found.contours(fractions))
        figure = new_figure()
        found.plot(figure, labels=names, probabilities=fractions)
        save_figure(figure, stage / "density.png")


def _parse_crs(code: str) -> Any:
    import rasterio

    authority, _, number = code.rpartition(":")
    with rasterio.Env():  # Its errors then stay off the terminal.
        try:
            return rasterio.CRS.from_authority(authority.upper() or "EPSG", int(number))
        except ValueError:
            raise ValueError(f"--crs must be a known code such as EPSG:32633, not {code!r}") from None


def _write_grid(path: Path, names: list[str], axes: list[np.ndarray], values: np.ndarray, crs: Any) -> None:
    if path.suffix == ".npz":
        nodes: dict[str, Any] = {f"axis_{index}": axis for index, axis in enumerate(axes)}
        with open_output(path) as file:
            np.savez(file, density=values, names=names, **nodes)
    elif path.suffix == ".csv":
        places = (mesh.ravel() for mesh in np.meshgrid(*axes, indexing="ij"))
        io.write_table(path, [*zip(names, places, strict=True), ("density", values.ravel())])
    else:
        from rasterio import Affine

        (x, y), (dx, dy) = axes, ((axis[-1] - axis[0]) / (len(axis) - 1) for axis in axes)
        north_up = Affine(dx, 0, x[0] - dx / 2, 0, -dy, y[-1] + dy / 2)
        io.write_image(path, io.Image(values.T[::-1], geo={"crs": crs, "transform": north_up}))


def _find_intervals(x: np.ndarray, values: np.ndarray, level: float) -> list[np.ndarray]:
    """Where a curve is above the level, each as its two ends in shape (2, 1)."""
    above = values >= level
    before = np.flatnonzero(above[:-1] != above[1:])
    crossings = x[before] + np.diff(x)[before] * (level - values[before]) / np.diff(values)[before]
    return list(np.concatenate([x[:1][above[:1]], crossings, x[-1:][above[-1:]]]).reshape(-1, 2, 1))


def _write_contours(
    path: Path, names: list[str], fractions: list[float], levels: np.ndarray, lines: list[list[np.ndarray]]
) -> None:
    tagged = [
        (fraction, level, line)
        for fraction, level, each in zip(fractions, levels, lines, strict=True)
        for line in each
    ]
    rows = [
        np.column_stack([np.tile([fraction, level, number], (len(line), 1)), line])
        for number, (fraction, level, line) in enumerate(tagged)
    ]
    columns = np.vstack([np.empty((0, 3 + len(names))), *rows]).T
    io.write_table(path, zip(["share", "density", "line", *names], columns, strict=True))
