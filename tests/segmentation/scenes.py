"""Small images whose regions are known, and checks on labels."""

import numpy as np
from skimage import data, measure


def photo(rows=40, columns=70):
    return data.astronaut()[100 : 100 + rows, 150 : 150 + columns].copy()


def disc(rows=120, columns=150):
    y, x = np.indices((rows, columns))
    return (y - 0.45 * rows) ** 2 + (x - 0.5 * columns) ** 2 < (0.3 * rows) ** 2


def assert_well_formed(labels, count, min_size=1):
    areas = np.bincount(labels[labels >= 0], minlength=count)
    assert labels.dtype == np.int32
    assert len(areas) == count
    assert (np.diff(areas) <= 0).all()
    assert (areas >= min_size).all()
    assert measure.label(labels, background=-1, connectivity=1).max() == count


def assert_finds(result, truth, share=0.995):
    assert result.count == truth.max() + 1
    assert np.mean(result.labels == truth) >= share


def salted(image, share, rng, values=(0, 255), *, by_channel=False):
    """With salt-and-pepper noise."""
    image, luck = image.copy(), rng.random(image.shape if by_channel else image.shape[:2])
    image[luck < share / 2], image[luck > 1 - share / 2] = values
    return image
