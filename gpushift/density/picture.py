"""What a plot of a density of one or two dimensions shows, gathered on the host."""

from typing import TYPE_CHECKING

import numpy as np

from gpushift.backend.arrays import to_host
from gpushift.plotting.density import DensityPicture

if TYPE_CHECKING:
    from gpushift.density.result import Density, Probabilities

_MIN_MASS_IN_VIEW = 0.95


def make_picture(
    density: "Density", probabilities: "Probabilities", confidence: float | None
) -> DensityPicture:
    fractions, estimate = (
        np.atleast_1d(to_host(probabilities) if hasattr(probabilities, "device") else probabilities),
        density._estimate,
    )
    found = density.values, density.levels(np.r_[fractions, _MIN_MASS_IN_VIEW]), density.modes()
    values, levels, modes = map(to_host, found)  # synchronize
    band = None
    if confidence is not None and density.ndim == 1:
        band = np.array([to_host(side) for side in density.confidence_band(confidence)])  # synchronize
    return DensityPicture(
        axes=estimate.axes,
        values=values,
        probabilities=fractions,
        levels=levels[:-1],
        lines=density.contours(fractions) if density.ndim == 2 else [],
        modes=modes,
        view=_choose_view(density, values >= levels.min(), modes),
        band=band,
        confidence=confidence,
        is_on_sphere=density.metric == "haversine",
    )


def _choose_view(density: "Density", is_drawn: np.ndarray, modes: np.ndarray) -> list[tuple[float, float]]:
    """The grid's ends, or less where long tails would squeeze what is drawn. Given bounds are kept."""
    estimate, domain = density._estimate, density._mixture.domain
    bounds = estimate.bounds or (domain.low, domain.high)
    view = []
    for axis, x in enumerate(estimate.axes):
        drawn = x[is_drawn.any(axis=tuple(set(range(density.ndim)) - {axis}))]
        drawn = np.r_[drawn, modes[:, axis].clip(x[0], x[-1])] if len(drawn) else x
        margin = np.ptp(drawn) / 2 + density._mixture.margins[axis] * (
            estimate.transform.axes[axis].name != "log"
        )
        low = x[0] if np.isfinite(bounds[0][axis]) else max(drawn.min() - margin, x[0])
        high = x[-1] if np.isfinite(bounds[1][axis]) else min(drawn.max() + margin, x[-1])
        view.append((low, high))
    return view
