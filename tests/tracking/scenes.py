"""Small synthetic videos with known boxes."""

import numpy as np
from scipy import ndimage

SHAPE = (120, 200)


def texture(seed, shape, grain, low=0, high=255):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).random((*shape, 3)), (grain, grain, 0))
    return low + (high - low) * (noise - noise.min()) / np.ptp(noise)


BACKGROUND = texture(0, SHAPE, 3, 20, 140)
RED = texture(1, (64, 64), 4) * [0.4, 0.7, 0.5] + [150, 20, 0]
BLUE = texture(2, (64, 64), 4) * [0.5, 0.7, 0.4] + [0, 70, 150]
WHITE = np.full((2, 2, 3), 255.0)


def scene(*things, background=BACKGROUND):
    """A uint8 frame with each (sprite, box) stretched over its box, at fractions of a pixel too."""
    frame = background.copy()
    for sprite, (x, y, width, height) in things:
        rows = np.arange(max(int(y), 0), min(int(y + height) + 1, frame.shape[0]))
        columns = np.arange(max(int(x), 0), min(int(x + width) + 1, frame.shape[1]))
        down = np.clip(np.minimum(rows + 1, y + height) - np.maximum(rows, y), 0, 1)
        across = np.clip(np.minimum(columns + 1, x + width) - np.maximum(columns, x), 0, 1)
        places = (
            (rows + 0.5 - y) / height * len(sprite) - 0.5,
            (columns + 0.5 - x) / width * len(sprite) - 0.5,
        )
        grid = np.meshgrid(*places, range(3), indexing="ij")
        painted, area = ndimage.map_coordinates(sprite, grid, order=1, mode="nearest"), np.ix_(rows, columns)
        frame[area] += np.outer(down, across)[..., None] * (painted - frame[area])
    return frame.round().astype(np.uint8)


def path(box, step, count):
    """`count` boxes, each `step` on from the last."""
    return np.array(box, float) + np.arange(count)[:, None] * np.array([*step, 0, 0][:4])


def follow(tracker, frames):
    """The tracks of all frames, stacked on the host."""
    tracks = [tracker.update(frame).to_host() for frame in frames]
    return tracks[0]._make(map(np.stack, zip(*tracks, strict=True)))


def overlap(first, second):
    first, second = np.asarray(first, float), np.asarray(second, float)
    ends = np.minimum(first[..., :2] + first[..., 2:], second[..., :2] + second[..., 2:])
    shared = np.clip(ends - np.maximum(first[..., :2], second[..., :2]), 0, None).prod(-1)
    return shared / (first[..., 2:].prod(-1) + second[..., 2:].prod(-1) - shared)
