"""Figures that are only saved, and so need neither pyplot nor a display."""

from typing import BinaryIO

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure


def new_figure(width: float = 8, height: float = 6) -> Figure:
    """The size is in inches."""
    return Figure((width, height), dpi=120, layout="constrained")


def save_png(figure: Figure, file: BinaryIO) -> None:
    """Faster than `savefig`, which draws a figure with a layout engine twice."""
    FigureCanvasAgg(figure).print_png(file, pil_kwargs={"compress_level": 1})
