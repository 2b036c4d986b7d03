"""A video frame under a pixel grid, to read boxes from."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import AutoMinorLocator, MaxNLocator

from gpushift.plotting.figures import new_figure

_LONG_SIDE_INCHES = 11


def plot_preview(pixels: np.ndarray, title: str) -> Figure:
    height, width = pixels.shape[:2]
    inches = _LONG_SIDE_INCHES / max(height, width)
    figure = new_figure(width * inches + 1, height * inches + 1)
    axes = figure.add_subplot(title=title, xlabel="x (pixels)", ylabel="y (pixels)")
    axes.imshow(pixels, extent=(0, width, height, 0))
    for axis, length in (axes.xaxis, width), (axes.yaxis, height):
        axis.set_major_locator(MaxNLocator(round(2 * length * inches) + 1, steps=[1, 2, 5, 10], integer=True))
        axis.set_minor_locator(AutoMinorLocator())
    axes.tick_params(which="both", top=True, right=True, labelsize=9)
    axes.grid(color="white", alpha=0.6, linewidth=0.6, linestyle=(0, (4, 4)), gapcolor="black")
    return figure
