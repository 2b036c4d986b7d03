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


def micrograph(shape: tuple[int, ...], diameter: float) -> np.ndarray:
    """uint16: blurred balls at random places, some of which touch, over about a fifth of a noisy image."""
    from scipy import ndimage

    rng, reach = np.random.default_rng(0), math.ceil(0.6 * diameter)
    distances = np.linalg.norm(np.indices((2 * reach + 1,) * len(shape)) - reach, axis=0)
    padded = np.zeros(np.add(shape, 2 * reach), np.float32)
    for _ in range(1 + math.prod(shape) // (4 * np.count_nonzero(distances < diameter / 2))):
        box = padded[tuple(slice(at, at + 2 * reach + 1) for at in rng.integers(shape))]
        box[distances < rng.uniform(0.4, 0.6) * diameter] = rng.uniform(600, 1200)
    image = ndimage.uniform_filter(padded[(slice(reach, -reach),) * len(shape)], 3)
    return (image + 500 + 60 * rng.standard_normal(shape, np.float32)).astype(np.uint16)
