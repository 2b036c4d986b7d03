"""The clip that `track` is tested on, and readers of what it writes."""

import csv

import numpy as np

from gpushift import io

MILLISECONDS = [0, 30, 60, 200, 230, 260, 300, 500, 530, 560]


def scene(number):
    """A red square moves right, and a green one moves down."""
    frame = np.random.default_rng(0).integers(60, 120, (81, 121, 3), np.uint8)
    frame[20:36, 10 + 2 * number : 26 + 2 * number] = 230, 20, 20
    frame[30 + number : 46 + number, 90:106] = 20, 230, 20
    return frame


def rows(folder="out"):
    with open(f"{folder}/tracks.csv", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def frames(path):
    with io.open_video(path) as video:
        return list(video)


def box(row):
    return [float(row[name]) for name in ("x", "y", "width", "height")]
