"""Small images whose regions are known, and checks on results."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import data, measure

from gpushift.core.images import image_layout
from gpushift.segmentation.options import parse_options
from gpushift.segmentation.params import choose_params
from gpushift.segmentation.quantize import quantize
from gpushift.segmentation.stats import measure_image


def photo(rows=40, columns=70):
    return data.astronaut()[100 : 100 + rows, 150 : 150 + columns].copy()


def disc(rows=120, columns=150):
    y, x = np.indices((rows, columns))
    return (y - 0.45 * rows) ** 2 + (x - 0.5 * columns) ** 2 < (0.3 * rows) ** 2


def balls(shape, centers, radius, spacing=1):
    """Labels from 0 in the order of the centers, and -1 around. In an overlap the nearer ball counts."""
    places = np.moveaxis(np.indices(shape), 0, -1) * spacing
    distances = np.stack([np.linalg.norm(places - center, axis=-1) for center in centers])
    return np.where(distances.min(axis=0) < radius, distances.argmin(axis=0), -1)


def cells(rng, shape=(150, 190), radius=9):
    """A micrograph of pairs that touch, of unequal brightness, and its true labels."""
    firsts = (
        np.mgrid[tuple(slice(2 * radius, n - 2 * radius, 5.5 * radius) for n in shape)]
        .reshape(len(shape), -1)
        .T
    )
    steps = rng.normal(size=firsts.shape)
    steps *= 0.9 * radius / np.linalg.norm(steps, axis=1, keepdims=True)
    truth = balls(shape, [*firsts + steps, *firsts - steps], radius)
    brightness = np.append(rng.uniform(600, 1000, truth.max() + 1), 0)[truth]
    return (ndimage.gaussian_filter(brightness, 1) + rng.normal(2000, 50, shape)).astype(np.uint16), truth


def assert_matches(labels, truth, min_overlap=0.75):
    """Each true object has one found object, with this intersection over union, and there are no others."""
    assert labels.max() == truth.max()
    for k in range(truth.max() + 1):
        found = labels == np.bincount(labels[(truth == k) & (labels >= 0)], minlength=1).argmax()
        assert np.sum(found & (truth == k)) >= min_overlap * np.sum(found | (truth == k))


def prepare(image, present=None, n_regions=None):
    """A (y, x, channels) image quantized, with its options and parameters, as `segment` would have them."""
    planes, pixels = (
        np.moveaxis(image, -1, 0)[:, None],
        image[..., 0].size if present is None else present.sum(),
    )
    options = parse_options(image_layout(image.shape, 2, -1), n_regions=n_regions)
    params = choose_params(options, measure_image(planes, present), image.dtype.name, int(pixels))
    return quantize(planes, present, params.quantizer), options, params


def assert_well_formed(labels, count, min_size=1):
    areas = np.bincount(labels[labels >= 0], minlength=count)
    assert labels.dtype == np.int32
    assert len(areas) == count
    assert (np.diff(areas) <= 0).all()
    assert (areas >= min_size).all()
    assert measure.label(labels, background=-1, connectivity=1).max() == count


def assert_finds(result, truth, fraction=0.995):
    assert result.count == truth.max() + 1
    assert np.mean(result.labels == truth) >= fraction


def salted(image, fraction, rng, values=(0, 255), *, by_channel=False):
    """With salt-and-pepper noise."""
    image, luck = image.copy(), rng.random(image.shape if by_channel else image.shape[:2])
    image[luck < fraction / 2], image[luck > 1 - fraction / 2] = values
    return image


def read_all(result, host=np.asarray):
    """Every attribute, and what every method gives."""
    arrays = {"mean_image": result.mean_image(), "overlay": result.overlay()}
    return (
        {"labels": host(result.labels), "count": result.count}
        | {name: host(array) for name, array in arrays.items()}
        | {f"table/{name}": column for name, column in result.table().items()}
        | {f"parameters/{name}": value for name, value in result.parameters.items()}
    )


def assert_same(found, wanted, rtol=1e-9):
    """Sums of squares depend on their order, so deviations and elongations need only be near."""
    assert list(found) == list(wanted)
    for name in wanted:
        if "std" in name or "elongation" in name:
            assert_allclose(found[name], wanted[name], rtol, 1e-6, err_msg=name, strict=True)
        else:
            assert_array_equal(found[name], wanted[name], err_msg=name, strict=True)
