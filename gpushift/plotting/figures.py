"""Figures that are only saved, and so need neither pyplot nor a display."""

from matplotlib.figure import Figure


def new_figure(width: float = 8, height: float = 6) -> Figure:
    """The size is in inches."""
    return Figure((width, height), dpi=120, layout="constrained")
