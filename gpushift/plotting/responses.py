"""Ranklet responses, side by side."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

ORIENTATIONS = ("vertical", "horizontal", "diagonal")

_PANEL_INCHES, _DPI = 4.5, 100
_MIN_ASPECT = 0.4  # A thinner panel has no room for its title and ticks.
_COLORBAR_INCHES = 0.2
_LEFT, _RIGHT, _BELOW, _ABOVE, _BETWEEN = 0.8, 1.1, 0.6, 0.35, 0.15  # Margins in inches.


def plot_responses(responses: np.ndarray, sizes: list[int], corner: Sequence[int] = (0, 0)) -> Figure:
    """`responses` is (sizes, 3, H, W, bands), starting at pixel `corner`. Bands are averaged. NaN is gray."""
    (height, width), (y, x) = responses.shape[2:4], corner
    extent = (x, x + width, y + height, y)
    step = max(1, int(max(height, width) / (_PANEL_INCHES * _DPI)))
    across, down = _PANEL_INCHES * np.clip([width / height, height / width], _MIN_ASPECT, 1)
    # Placed by hand: a layout engine would draw everything twice, which takes longer than the ranklets.
    inches = np.array([_LEFT + 3 * (across + _BETWEEN) + _RIGHT, _BELOW + len(sizes) * (down + _ABOVE)])
    figure, scale = Figure(tuple(inches), _DPI), np.tile(inches, 2)
    colors = colormaps["RdBu_r"].with_extremes(bad="0.6")
    for row, column in np.ndindex(len(sizes), 3):
        left, bottom = _LEFT + column * (across + _BETWEEN), inches[1] - (row + 1) * (down + _ABOVE)
        axes = figure.add_axes(tuple((left, bottom, across, down) / scale))
        shown = responses[row, column, ::step, ::step].mean(axis=-1)
        image = axes.imshow(shown, colors, vmin=-1, vmax=1, extent=extent, interpolation="nearest")
        axes.set_title(f"{ORIENTATIONS[column]}, size {sizes[row]}", y=1)
        axes.locator_params(nbins=5, integer=True)
        for axis, name, is_outer in (axes.xaxis, "x", row == len(sizes) - 1), (axes.yaxis, "y", column == 0):
            axis.set(label_text=f"{name} (pixels)", visible=is_outer)
    bar_box = inches[0] - _RIGHT, _BELOW, _COLORBAR_INCHES, inches[1] - _BELOW - _ABOVE
    bar = figure.add_axes(tuple(bar_box / scale))
    figure.colorbar(image, bar, label="ranklet", ticks=[-1, 0, 1])
    return figure
