"""Pictures of densities."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

try:
    import contourpy
    from matplotlib.axes import Axes
    from matplotlib.colors import LogNorm, Normalize, PowerNorm
    from matplotlib.figure import FigureBase
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "plots and contours need Matplotlib: install gpushift's `plot` extra"
    ) from error

_LINE_COLOR, _MODE_COLOR, _BAND_COLOR = "#08306b", "#d94801", "#737373"
_MAX_MODES = 30  # That are marked.
_COLOR_GAMMA = 0.6  # Below 1, so that low densities show.
_STYLES = ("-", "--", ":", "-.")
# A scale is logarithmic where a linear one would squeeze half of the mass into this fraction of an axis, or
# put the level of the 95% region this far below the peak.
_MIN_LINEAR_FRACTION, _MIN_LINEAR_LEVEL = 0.03, 0.02
_LOG_DEPTH = 0.3  # A logarithmic scale ends at this fraction of the lowest level.
_MAX_DRAWN_NODES = 1200  # Along an axis.
_LEGEND_SIZE = (0.35, 0.2)  # As fractions of the axes.
_WORLD_WIDTH = 11.0  # In inches, of a map of over half the longitudes.


class DensityPicture(NamedTuple):
    axes: list[np.ndarray]
    values: np.ndarray
    probabilities: np.ndarray
    levels: np.ndarray
    lines: list[list[np.ndarray]]  # In two dimensions, each level's outlines.
    modes: np.ndarray
    view: list[tuple[float, float]]  # The limits of each axis.
    band: np.ndarray | None  # About a curve: (2, nodes).
    confidence: float | None
    is_on_sphere: bool  # The axes are then latitude and longitude in radians.
    is_transformed: list[bool]  # By axis.
    unit: str = "density"

    @property
    def needs_log_scale(self) -> bool:
        return bool(0 < self.levels.min() < _MIN_LINEAR_LEVEL * self.values.max())


def contour_lines(axes: list[np.ndarray], values: np.ndarray, level: float) -> list[Any]:
    """As arrays of (x, y)."""
    return list(
        contourpy.contour_generator(axes[0], axes[1], values.T, line_type="Separate").lines(float(level))
    )


def _given_or_new_figure(given: Any, size: tuple[float, float]) -> Any:
    if given is not None:
        return given
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def draw(given: Any, picture: DensityPicture, names: list[str], *, with_legend: bool = True) -> Axes:
    """Draw one or two dimensions on these axes, in this figure, or in a new one."""
    size = choose_figure_size(picture)
    if picture.is_on_sphere:
        picture, names = _to_degrees(picture), [f"{name} (°)" for name in names[::-1]]
    target = _given_or_new_figure(given, size)
    ax: Any = target.add_subplot() if isinstance(target, FigureBase) else target
    for axis, name in enumerate("xy"[: picture.values.ndim]):
        if (width := _find_linear_width(picture, axis)) is None:
            ax.ticklabel_format(axis=name, useOffset=False, scilimits=(-5, 11))
            ax.locator_params(axis=name, nbins=5 if name == "x" else 8)
        else:
            getattr(ax, f"set_{name}scale")("asinh", linear_width=width)
            powers = 10.0 ** np.arange(
                np.ceil(np.log10(2 * width)), np.log10(np.abs(picture.view[axis]).max())
            )
            ticks = np.r_[-powers, 0, powers]
            getattr(ax, f"set_{name}ticks")(ticks, [f"{tick:g}" for tick in ticks])
            getattr(ax, f"set_{name}ticks")([], minor=True)
    (_draw_curve if picture.values.ndim == 1 else _draw_map)(ax, picture)
    ax.set_xlim(picture.view[0])
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel([*names, picture.unit][1], parse_math=False)
    if with_legend:
        if size[0] == _WORLD_WIDTH:
            ax.legend(fontsize="small", loc="lower left", ncols=3)
        else:
            ax.legend(fontsize="small", loc=_find_empty_corner(ax) if picture.values.ndim == 2 else "best")
    return ax


def _find_empty_corner(ax: Any) -> str:
    """The one with the fewest outlines and modes. Matplotlib's "best" would make a path of every cell."""
    points = np.concatenate([line.get_xydata() for line in ax.lines])
    x, y = (ax.transScale + ax.transLimits).transform(points).T
    rows = {"upper": y > 1 - _LEGEND_SIZE[1], "lower": y < _LEGEND_SIZE[1]}
    columns = {"right": x > 1 - _LEGEND_SIZE[0], "left": x < _LEGEND_SIZE[0]}
    counts = {f"{row} {column}": (rows[row] & columns[column]).sum() for row in rows for column in columns}
    return min(counts, key=counts.__getitem__)


def choose_figure_size(picture: DensityPicture) -> tuple[float, float]:
    """For a picture that is still in radians, if it is on the sphere."""
    is_world = picture.is_on_sphere and np.ptp(picture.view[1]) > np.pi
    return (_WORLD_WIDTH, 4.8) if is_world else (6.4, 4.8)


def _to_degrees(picture: DensityPicture) -> DensityPicture:
    """With the longitude across."""
    return picture._replace(
        axes=[np.degrees(axis) for axis in picture.axes[::-1]],
        values=picture.values.T,
        lines=[[np.degrees(line[:, ::-1]) for line in each] for each in picture.lines],
        modes=np.degrees(picture.modes[:, ::-1]),
        view=[tuple(np.degrees(ends)) for ends in picture.view[::-1]],
    )


def _find_linear_width(picture: DensityPicture, axis: int) -> float | None:
    """That of an asinh scale, for data near 0 with a long tail. None where a linear scale will do."""
    x, masses = picture.axes[axis], picture.values
    if not picture.is_transformed[axis]:
        return None
    if masses.ndim == 2:
        masses = np.trapezoid(masses, picture.axes[1 - axis], axis=1 - axis)
    masses, order = masses * np.gradient(x), np.argsort(abs(x))
    running = masses[order].cumsum()
    median = abs(x)[order[running.searchsorted(running[-1] / 2)]]
    return float(median) / 4 if 0 < median < _MIN_LINEAR_FRACTION * np.ptp(picture.view[axis]) else None


def _draw_curve(ax: Any, picture: DensityPicture) -> None:
    (x,), values, modes = picture.axes, picture.values, picture.modes[:_MAX_MODES, 0]
    for rank, index in enumerate(np.argsort(picture.levels)):
        shade = {"color": "#4292c6", "alpha": min(0.25 * (rank + 1), 1), "linewidth": 0}
        label = f"{100 * picture.probabilities[index]:g}% of the mass"
        ax.fill_between(x, values, where=values >= picture.levels[index], label=label, **shade)
    if picture.band is not None and picture.confidence:
        label = f"{100 * picture.confidence:g}% confidence"
        ax.fill_between(x, *picture.band, color=_BAND_COLOR, alpha=0.35, linewidth=0, label=label)
    ax.plot(x, values, color=_LINE_COLOR, linewidth=1.2)
    ax.plot(modes, np.interp(modes, x, values), "o", color=_MODE_COLOR, markersize=4, label="mode")
    if picture.needs_log_scale:
        ax.set_yscale("log")
        ax.set_ylim(_LOG_DEPTH**2 * picture.levels.min(), 2 * values.max())
    else:
        ax.set_ylim(0, min(ax.get_ylim()[1], 1.5 * values.max()) or 1)


def _draw_map(ax: Any, picture: DensityPicture) -> None:
    spans = []
    for nodes, (low, high) in zip(picture.axes, picture.view, strict=True):
        start, stop = max(int(nodes.searchsorted(low)) - 1, 0), nodes.searchsorted(high) + 1
        spans.append(slice(start, stop, (stop - start) // _MAX_DRAWN_NODES + 1))
    (x, y), values = (
        (nodes[span] for nodes, span in zip(picture.axes, spans, strict=True)),
        picture.values[tuple(spans)],
    )
    norm: Normalize = PowerNorm(_COLOR_GAMMA, vmin=0)
    if picture.needs_log_scale:
        values = np.maximum(values, floor := _LOG_DEPTH * picture.levels.min())
        norm = LogNorm(floor, values.max())
    image = ax.pcolormesh(x, y, values.T, cmap="Blues", norm=norm, shading="nearest", rasterized=True)
    is_busy = sum(map(len, picture.lines)) > _MAX_MODES
    for index, lines in enumerate(picture.lines):
        path = np.concatenate([np.empty((0, 2)), *(np.r_[line, [[np.nan, np.nan]]] for line in lines)])
        label = f"{100 * picture.probabilities[index]:g}% of the mass"
        style: dict[str, Any] = {
            "linestyle": _STYLES[index % len(_STYLES)],
            "color": "black",
            "linewidth": 0.8,
        }
        if is_busy:  # Dashes would turn many small outlines into speckle.
            style = {"color": "black", "linewidth": 0.5, "alpha": 1 / (1 + 2 * index)}
        ax.plot(*path.T, label=label, **style)
    marker = {
        "color": _MODE_COLOR,
        "markeredgecolor": "white",
        "markeredgewidth": 0.6,
        "markersize": 4 if is_busy else 6,
    }
    ax.plot(
        *picture.modes[:_MAX_MODES].T,
        "o",
        label="mode" if len(picture.modes) <= _MAX_MODES else f"{_MAX_MODES} highest modes",
        **marker,
    )
    ax.set_ylim(picture.view[1])
    if picture.is_on_sphere:
        set_map_aspect(ax, float(np.mean(picture.view[1])))
    ax.figure.colorbar(image, ax=ax, label=picture.unit, shrink=0.8 if picture.is_on_sphere else 1)


def set_map_aspect(ax: Any, latitude: float) -> None:
    """Make distances true along this parallel, in degrees."""
    ax.set_aspect(1 / max(np.cos(np.radians(latitude)), 0.2))


def draw_pairs(given: Any, picture_of: Callable[[list[int]], DensityPicture], names: list[str]) -> np.ndarray:
    """Each axis's marginal on the diagonal, and each pair's below it."""
    count = len(names)
    figure = _given_or_new_figure(given, (3.4 * count, 2.5 * count))
    if not isinstance(figure, FigureBase):
        raise TypeError("three or more dimensions take several panels: pass a figure, or take a marginal")
    panels = figure.subplots(count, count, sharex="col")
    for (row, column), ax in np.ndenumerate(panels):
        if column > row:
            ax.set_visible(False)
            continue
        axes = [row] if row == column else [column, row]
        draw(ax, picture_of(axes), [names[axis] for axis in axes], with_legend=False)
        ax.tick_params(axis="x", labelrotation=45)
        ax.xaxis.label.set_visible(row == count - 1)
    figure.legend(*panels[1, 0].get_legend_handles_labels(), loc="upper right", frameon=False)
    return panels
