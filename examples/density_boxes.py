"""The BoxKDE experiment (Bullmann et al. 2018). Draws docs/pictures/density-boxes.png.

1,000 points from five unit Gaussians are estimated on a 30 x 30 grid at many bandwidths. Boxes of one
whole width can only make a few variances, so their error jumps. Extended boxes make any.
"""

import warnings
from pathlib import Path

import numpy as np

import gpushift as gs

CENTRES = np.array([(0, 0), (3, 0), (-3, 0), (0, 3), (0, -3)])
GRID = {"bounds": [(-7, 7)] * 2, "shape": 30}
BANDWIDTHS = np.linspace(0.3, 1.2, 46)


def errors() -> dict[str, np.ndarray]:
    """The integrated squared error of each method, at each bandwidth."""
    rng = np.random.default_rng(0)
    points = rng.normal(CENTRES[rng.integers(5, size=1000)])
    truth = gs.kde(CENTRES, 1.0, method="exact", **GRID)
    step = truth.axes[0][1] - truth.axes[0][0]
    bins = gs.DensityAccumulator(**GRID).add(points).counts / len(points) / step**2
    estimates = {
        "exact": lambda h: gs.kde(points, h, method="exact", **GRID).values,
        "extended boxes": lambda h: gs.kde(points, h, method="box", **GRID).values,
        "equal boxes": lambda h: gs.blur(bins, h / step, method="equal", mode="constant"),
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the grid is too coarse")
        return {
            name: np.array([np.sum((estimate(h) - truth.values) ** 2) * step**2 for h in BANDWIDTHS])
            for name, estimate in estimates.items()
        }


if __name__ == "__main__":
    from matplotlib.figure import Figure

    figure = Figure((6, 3.4), layout="constrained")
    ax = figure.add_subplot(xlabel="bandwidth", ylabel="integrated squared error")
    for (name, error), style in zip(errors().items(), ("k-", "C0o", "C1.-"), strict=True):
        ax.plot(BANDWIDTHS, error, style, markersize=3, linewidth=1, label=name)
    ax.legend(frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs/pictures/density-boxes.png", dpi=80)
