"""A video frame under a pixel grid, to read boxes from."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import AutoMinorLocator, MaxNLocator

from gpushift.plotting.figures import new_figure

_LONG_SIDE_INCHES = 11  # About 1,300 pixels.
_MARGIN_INCHES = 1  # For the title, ticks and labels.
_TICKS_PER_INCH = 2  # Four-digit labels then do not touch.


def plot_preview(pixels: np.ndarray, title: str) -> Figure:
    height, width = pixels.shape[:2]
    inches = _LONG_SIDE_INCHES / max(height, width)
    figure = new_figure(width * inches + _MARGIN_INCHES, height * inches + _MARGIN_INCHES)
    axes = figure.add_subplot(title=title, xlabel="x (pixels)", ylabel="y (pixels)")
    axes.imshow(pixels, extent=(0, width, height, 0))
    for axis, length in (axes.xaxis, width), (axes.yaxis, height):
        max_ticks = round(_TICKS_PER_INCH * length * inches) + 1
        axis.set_major_locator(MaxNLocator(max_ticks, steps=[1, 2, 5, 10], integer=True))
        axis.set_minor_locator(AutoMinorLocator())
    axes.tick_params(which="both", top=True, right=True, labelsize=9)
    axes.grid(color="white", alpha=0.6, linewidth=0.6, linestyle=(0, (4, 4)), gapcolor="black")
    return figure
