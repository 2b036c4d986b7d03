"""Ranklet responses, side by side."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from gpushift.plotting.figures import new_figure

ORIENTATIONS = ("vertical", "horizontal", "diagonal")

_PANEL_PIXELS = 600


def plot_responses(responses: np.ndarray, sizes: list[int]) -> Figure:
    """`responses` is (sizes, 3, H, W, bands). Bands are averaged, and missing pixels are grey."""
    height, width = responses.shape[2:4]
    step = max(1, max(height, width) // _PANEL_PIXELS)
    panel = 5 * np.clip([width / height, height / width], 0.3, 1)
    figure = new_figure(3 * panel[0] + 1.8, len(sizes) * (panel[1] + 0.4) + 0.5)
    grid = figure.subplots(len(sizes), 3, squeeze=False, sharex=True, sharey=True)
    colors = colormaps["RdBu_r"].with_extremes(bad="0.6")
    for row, size, three in zip(grid, sizes, responses, strict=True):
        for axes, name, response in zip(row, ORIENTATIONS, three, strict=True):
            shown = response[::step, ::step].mean(axis=-1)
            image = axes.imshow(shown, colors, vmin=-1, vmax=1, extent=(0, width, height, 0))
            axes.set(title=f"{name}, size {size}", xlabel="x (pixels)", ylabel="y (pixels)")
            axes.label_outer()
    figure.colorbar(image, ax=grid, label="ranklet")
    return figure
