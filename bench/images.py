"""The images that benchmarks share."""

import math

import numpy as np


def wide_shape(pixels: int) -> tuple[int, int]:
    """About this many pixels, 16 wide to 9 high."""
    height = round(math.sqrt(pixels * 9 / 16))
    return height, pixels // height


def mosaic(rows: int, columns: int) -> np.ndarray:
    """Four of scikit-image's photos, mirrored outward, so that detail does not thin out with size."""
    from skimage import data

    photos = [load()[:300, 20:420] for load in (data.astronaut, data.coffee, data.chelsea, data.rocket)]
    tile = np.vstack([np.hstack(photos[:2]), np.hstack(photos[2:])])
    return np.pad(tile, ((0, rows), (0, columns), (0, 0)), "symmetric")[:rows, :columns].copy()


def salted(photo: np.ndarray) -> np.ndarray:
    """With 5% of the pixels black or white."""
    luck = np.random.default_rng(0).random((*photo.shape[:2], 1))
    return np.where(luck < 0.05, np.uint8(255) * (luck < 0.025), photo)
