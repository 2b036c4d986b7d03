"""The work of `gpushift density`."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import gpushift as gs
from gpushift import io
from gpushift.backend.arrays import to_host
from gpushift.cli.inputs import AnyTable
from gpushift.cli.jobs import Job
from gpushift.cli.options import EARTH_RADIUS_KM
from gpushift.cli.pictures import save_figure
from gpushift.density.picture import make_picture
from gpushift.io.files import open_output
from gpushift.plotting.density import DensityPicture, choose_figure_size, draw
from gpushift.plotting.figures import new_figure

_GRID_FORMATS = {1: "csv", 2: "tif", 3: "npz"}
_DEGREES = "EPSG:4326"
_MAX_RASTER_LENGTH = 2000
_MIN_RASTER_VALUE = 1e-9  # Of the peak.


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
    on_earth = settings["metric"] == "haversine"
    system = _parse_crs(crs) if crs else _parse_crs(_DEGREES) if on_earth and grid == "tif" else None
    # What a coordinate, a bandwidth and a density of 1 are in the user's units.
    unit, length, height = (math.degrees(1), EARTH_RADIUS_KM, EARTH_RADIUS_KM**-2) if on_earth else (1, 1, 1)
    outputs = ["density.png", f"grid.{grid}", *["contours.csv"] * (len(names) < 3), "modes.csv"]
    with job.stage(job.folder, *outputs) as stage:
        job.progress.step("estimating")
        points, given = _to_radians(table.values, settings) if on_earth else (table.values, settings)
        found = gs.kde(job.distribute(points), weights=job.distribute(table.weights), **given)
        modes, saved = found.modes(min_height), _space_evenly(found) if grid == "tif" else found
        results = found(modes), found.levels(fractions), saved.values
        heights, levels, values = (to_host(result) * height for result in results)  # synchronize
        modes, axes = to_host(modes) * unit, [to_host(axis).astype(np.float64) * unit for axis in saved.axes]
        chosen = {
            "bandwidth": found.bandwidth * length,
            "transform": found.transform and [str(axis) for axis in found.transform],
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
        if on_earth and grid == "tif":  # Longitude goes across.
            _write_grid(stage / "grid.tif", names[::-1], axes[::-1], values.T, system)
        else:
            _write_grid(stage / f"grid.{grid}", names, axes, values, system)
        picture = make_picture(found, fractions, None) if len(names) == 2 else None
        if len(names) == 1:
            lines = [_find_intervals(axes[0], values, level) for level in levels]
            _write_contours(stage / "contours.csv", names, fractions, levels, lines)
        elif picture:
            lines = [[line * unit for line in each] for each in picture.lines]
            _write_contours(stage / "contours.csv", names, fractions, levels, lines)
        figure = new_figure()
        if picture:
            _draw_map(figure, picture, names, height)
        else:
            found.plot(figure, labels=names, probabilities=fractions)
        save_figure(figure, stage / "density.png")


def _to_radians(points: np.ndarray, settings: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
    """The points and the settings, from degrees and kilometers."""
    if points.shape[1] != 2 or abs(points[:, 0]).max() > 90 or abs(points[:, 1]).max() > 360:
        raise ValueError("haversine needs --columns to be latitude, from -90 to 90, and then longitude")
    bandwidth, bounds = settings["bandwidth"], settings["bounds"]
    if not isinstance(bandwidth, str):
        if np.size(bandwidth) > 1 or not 0 < bandwidth <= math.pi * EARTH_RADIUS_KM:
            raise ValueError("with haversine, --bandwidth is one distance in km, above 0 and up to 20,015")
        bandwidth = bandwidth / EARTH_RADIUS_KM
    if bounds and (len(bounds) != 2 or max(map(abs, bounds[0])) > 90 or max(map(abs, bounds[1])) > 360):
        raise ValueError("with haversine, --bounds is SOUTH,NORTH,WEST,EAST in degrees")
    return np.radians(points), settings | {"bandwidth": bandwidth, "bounds": bounds and np.radians(bounds)}


def _space_evenly(found: gs.Density) -> gs.Density:
    """For a raster, with the finest of each axis's steps if that takes few enough nodes."""
    axes = [to_host(axis) for axis in found.axes]
    lengths = np.array([round(np.ptp(axis) / np.diff(axis).min()) + 1 for axis in axes])
    if lengths.tolist() == [len(axis) for axis in axes]:
        return found
    return found.regrid(np.minimum(lengths, _MAX_RASTER_LENGTH).tolist())


def _draw_map(figure: Figure, picture: DensityPicture, names: list[str], height: float) -> None:
    if picture.is_on_sphere:
        picture = picture._replace(
            values=picture.values * height, levels=picture.levels * height, unit="share per km²"
        )
        figure.set_size_inches(*1.25 * np.array(choose_figure_size(picture)))
    draw(figure, picture, names)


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
        # Float32 halves the file, where its range allows. Zeros in place of faint tails compress well.
        pixels = np.where(values > _MIN_RASTER_VALUE * values.max(), values, 0).T[::-1]
        pixels = pixels.astype(np.float32) if 1e-25 < values.max() < 1e25 else pixels
        io.write_image(path, io.Image(pixels, geo={"crs": crs, "transform": north_up}))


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
