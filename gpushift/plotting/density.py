"""Pictures of densities."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

try:
    import contourpy
    from matplotlib.axes import Axes
    from matplotlib.colors import PowerNorm
    from matplotlib.figure import FigureBase
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "plots and contours need Matplotlib: install gpushift's `plot` extra"
    ) from error

_LINE_COLOR, _MODE_COLOR = "#08306b", "#d94801"
_MAX_MODES = 30  # That are marked.
_COLOR_GAMMA = 0.6  # Below 1, so that low densities show.
_STYLES = ("-", "--", ":", "-.")


class DensityPicture(NamedTuple):
    axes: list[np.ndarray]
    values: np.ndarray
    probabilities: np.ndarray
    levels: np.ndarray
    modes: np.ndarray
    view: list[tuple[float, float]]  # The limits of each axis.


def contour_lines(axes: list[np.ndarray], values: np.ndarray, levels: np.ndarray) -> list[list[Any]]:
    """For each level, its lines as arrays of (x, y)."""
    generator = contourpy.contour_generator(axes[0], axes[1], values.T, line_type="Separate")
    return [list(generator.lines(float(level))) for level in levels]


def _given_or_new_figure(given: Any, size: tuple[float, float]) -> Any:
    if given is not None:
        return given
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def draw(given: Any, picture: DensityPicture, names: list[str], *, with_legend: bool = True) -> Axes:
    """Draw one or two dimensions on these axes, in this figure, or in a new one."""
    ax = _given_or_new_figure(given, (6.4, 4.8))
    ax = ax.add_subplot() if isinstance(ax, FigureBase) else ax
    (_draw_curve if picture.values.ndim == 1 else _draw_map)(ax, picture)
    ax.set_xlim(picture.view[0])
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel([*names, "density"][1], parse_math=False)
    ax.ticklabel_format(axis="both" if picture.values.ndim == 2 else "x", useOffset=False, scilimits=(-5, 11))
    ax.locator_params(axis="x", nbins=5)
    if with_legend:
        ax.legend(loc="best", fontsize="small")
    return ax


def _draw_curve(ax: Any, picture: DensityPicture) -> None:
    (x,), values, modes = picture.axes, picture.values, picture.modes[:_MAX_MODES, 0]
    for rank, index in enumerate(np.argsort(picture.levels)):
        shade = {"color": "#4292c6", "alpha": min(0.25 * (rank + 1), 1), "linewidth": 0}
        label = f"{100 * picture.probabilities[index]:g}% of the mass"
        ax.fill_between(x, values, where=values >= picture.levels[index], label=label, **shade)
    ax.plot(x, values, color=_LINE_COLOR, linewidth=1.2)
    ax.plot(
        modes, np.interp(modes, x, values), "o", color=_MODE_COLOR, markersize=4, label="mode", clip_on=False
    )
    ax.set_ylim(bottom=0)


def _draw_map(ax: Any, picture: DensityPicture) -> None:
    (x, y), values = picture.axes, picture.values
    half_x, half_y = (x[1] - x[0]) / 2, (y[1] - y[0]) / 2
    extent = (x[0] - half_x, x[-1] + half_x, y[0] - half_y, y[-1] + half_y)
    shading = {"cmap": "Blues", "norm": PowerNorm(_COLOR_GAMMA, vmin=0), "interpolation": "bilinear"}
    image = ax.imshow(values.T, extent=extent, origin="lower", aspect="auto", **shading)
    for index, lines in enumerate(contour_lines(picture.axes, values, picture.levels)):
        path = np.concatenate([np.empty((0, 2)), *(np.r_[line, [[np.nan, np.nan]]] for line in lines)])
        label = f"{100 * picture.probabilities[index]:g}% of the mass"
        ax.plot(*path.T, _STYLES[index % len(_STYLES)], color="black", linewidth=0.8, label=label)
    ax.plot(
        *picture.modes[:_MAX_MODES].T,
        "o",
        color=_MODE_COLOR,
        markeredgecolor="white",
        markersize=6,
        label="mode",
    )
    ax.set_ylim(picture.view[1])
    ax.figure.colorbar(image, ax=ax, label="density")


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
