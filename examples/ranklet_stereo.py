"""Draw docs/pictures/ranklet-stereo.jpg. Run as `python -m examples.ranklet_stereo`."""

from pathlib import Path

from matplotlib.figure import Figure

import gpushift as gs
from bench.accuracy.ranklets import DISPARITIES, FEATURES, match, views

left, right, truth = views(gamma=2.2)
grey, depth = {"cmap": "gray", "vmin": 0, "vmax": 255}, {"cmap": "viridis", "vmin": 0, "vmax": DISPARITIES}
panels = {
    "Left view": (left, grey),
    "Right view, gamma 2.2": (right, grey),
    "Its vertical ranklets, size 4": (gs.ranklets(right, 4)[0], {"cmap": "RdBu", "vmin": -1, "vmax": 1}),
    "True disparity": (truth, depth),
    "Matched on grey levels": (match(left, right, FEATURES["grey levels"]), depth),
    "Matched on ranklets": (match(left, right, FEATURES["ranklets, size 4"]), depth),
}
figure = Figure((9, 4.6), layout="constrained")
for axes, (title, (image, style)) in zip(figure.subplots(2, 3).flat, panels.items(), strict=True):
    axes.imshow(image, **style)
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()
figure.savefig(Path(__file__).parents[1] / "docs/pictures/ranklet-stereo.jpg", pil_kwargs={"quality": 80})
