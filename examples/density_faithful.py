"""Old Faithful's eruptions in one and two dimensions. Draws docs/pictures/density.png."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import gpushift as gs

ROOT = Path(__file__).parents[1]

eruptions = np.loadtxt(ROOT / "tests/density/data/faithful.csv", delimiter=",", skiprows=1)
names = ["eruption, minutes", "wait, minutes"]
density = gs.kde(eruptions, "plugin")

figure = Figure((10, 3.6), layout="constrained")
left, right = figure.subplots(1, 2)
density.marginal(0).plot(left, labels=names[:1])
density.plot(right, labels=names)
figure.savefig(ROOT / "docs/pictures/density.png", dpi=80)
