"""Saving the commands' figures."""

from pathlib import Path

from matplotlib.figure import Figure

from gpushift.io.files import open_output
from gpushift.plotting.figures import save_png


def save_figure(figure: Figure, path: Path) -> None:
    with open_output(path) as file:
        save_png(figure, file)
