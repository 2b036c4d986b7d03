"""Stereo matching with a gamma change in one view: ranklets, the census transform and grey levels.

Run as `python -m bench.accuracy.ranklets`. The pair comes with scikit-image, so no data folder is needed.
"""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from skimage import color, data

import gpushift as gs
from bench import results

DISPARITIES, RADIUS, TOLERANCE = 64, 4, 2


def census(image, side=5):
    windows = sliding_window_view(np.pad(image, side // 2, "symmetric"), (side, side))
    return np.moveaxis(windows.reshape(*image.shape, -1) < image[..., None], -1, 0).astype(np.float32)


FEATURES = {
    "ranklets, size 4": partial(gs.ranklets, size=4),
    "ranklets, size 8": partial(gs.ranklets, size=8),
    "census, 5×5": census,
    "grey levels": lambda image: image[None].astype(np.float32),
}


def views(gamma):
    """The 8-bit grey pair with `gamma` applied to the right view, and the true disparity."""
    left, right, truth = data.stereo_motorcycle()
    left, right = (
        np.uint8(np.rint(255 * color.rgb2gray(view) ** power)) for view, power in ((left, 1), (right, gamma))
    )
    return left, right, truth


def match(left, right, features):
    left, right = features(left), features(right)
    costs = [
        gs.box_blur(abs(left - np.roll(right, shift, -1)).sum(0), RADIUS) for shift in range(DISPARITIES)
    ]
    return np.argmin(costs, 0)


def percent_wrong(found, truth):
    # Scored where the truth is known and lies inside the right view.
    known = np.arange(truth.shape[1]) - truth >= 0
    return round(100 * float(np.mean(abs(found - truth)[known] > TOLERANCE)), 1)


def main() -> None:
    table = {name: {} for name in FEATURES}
    for gamma in (1, 2.2):
        left, right, truth = views(gamma)
        for name, features in FEATURES.items():
            table[name][f"gamma {gamma}"] = percent_wrong(match(left, right, features), truth)
    for name, row in table.items():
        print(name, row)
    results.save("ranklets-accuracy", {"percent_wrong": table})


if __name__ == "__main__":
    main()
