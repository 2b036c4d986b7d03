import math
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import color

from gpushift.ops.components import NO_LINK, LabelingParams, label_components
from gpushift.ops.contrast import LINK_GAIN, MAX_GRADIENT, convolve_tent, measure_gradient, measure_links
from gpushift.ops.impulses import switch_to_median
from gpushift.ops.lab import SRGB_WHITE, convert_to_lab
from gpushift.ops.region_sums import sum_borders, sum_regions
from tests import backends
from tests.segmentation import oracles

PATHS = pytest.mark.parametrize("name", ["numpy", "torch-portable", *backends.CUDA])


@st.composite
def grids(draw):
    """A random generator, a shape, and how many of its axes count."""
    axes = draw(st.integers(1, 3))
    shape = (1,) * (3 - axes) + tuple(draw(st.integers(1, (40, 12, 6)[axes - 1])) for _ in range(axes))
    return np.random.default_rng(draw(st.integers(0, 999))), shape, axes


def random_weights(rng, shape, axes, top):
    weights = np.full((axes, *shape), NO_LINK, np.int16)
    for _, _, at in oracles.links(shape, axes):
        weights[at] = rng.integers(top) if rng.random() < 0.9 else NO_LINK
    return weights


@PATHS
@given(grids(), st.integers(1, 20), st.sampled_from([1, 3, 5, 16]))
def test_components(name, grid, size, side):
    rng, shape, axes = grid
    weights = random_weights(rng, shape, axes, 12)
    params = LabelingParams(1, size, (side,) * 3, 3, tuple(rng.integers(9, size=3).tolist()))
    with backends.use(name) as backend:
        found = backend.host(label_components(backend.array(weights), params))
    assert_array_equal(found, oracles.label_components(weights, params, NO_LINK))


@PATHS
@given(grids(), st.sampled_from([9, 16383]), st.sampled_from([80, 999]))
def test_contrast(name, grid, top, gain):
    rng, shape, axes = grid
    planes = rng.integers(top, size=(2, *shape))
    weights, sides = np.full((axes, *shape), NO_LINK), np.zeros((axes, *shape, 2), int)
    for p, q, at in oracles.links(shape, axes):
        step = planes[:, *q] - planes[:, *p]
        weights[at] = min(math.isqrt(LINK_GAIN**2 * (step @ step)), NO_LINK - 1)
        sides[at[0], *p] += gain * step
        sides[at[0], *q] += gain * step
    with backends.use(name) as backend:
        assert_array_equal(backend.host(measure_links(backend.array(planes, "int16"), axes)), weights)
        lengths = backend.host(measure_gradient(backend.array(gain * planes, "int32"), axes))
    assert_array_equal(lengths, np.vectorize(math.isqrt)((sides**2).sum(axis=(0, -1))).clip(0, MAX_GRADIENT))


@PATHS
@given(
    st.sampled_from([1, 3, 17]), st.integers(1, 40), st.sampled_from([1, 2, 16, 21]), st.sampled_from([5, 19])
)
def test_convolve_tent(name, outer, length, inner, width):
    rng = np.random.default_rng(length)
    lines = rng.choice([-1, 1]) * (MAX_GRADIENT - rng.integers(9999, size=(outer, length, inner)))
    wanted = lines.astype(float)
    for _ in range(2):
        wanted = ndimage.uniform_filter1d(wanted, width, axis=1, mode="reflect")
    with backends.use(name) as backend:
        assert_array_equal(
            backend.host(convolve_tent(backend.array(lines, "int32"), width, width)), np.rint(wanted * width)
        )


@PATHS
def test_lab_matches_scikit_image(name, rng):
    corners = np.indices((2, 2, 2)).reshape(3, -1) * SRGB_WHITE
    grays = np.tile(np.arange(0, SRGB_WHITE, 16), (3, 1))
    rgb = np.hstack([grays, corners, rng.integers(SRGB_WHITE, size=(3, 999))])
    with backends.use(name) as backend:
        found = backend.host(convert_to_lab(backend.array(rgb, "int16"))).T
    assert_allclose(found, color.rgb2lab(rgb.T / SRGB_WHITE) * [2.55, 1, 1] + [0, 128, 128], atol=0.6)
    assert (found[: grays.shape[1], 1:] == 128).all()


def check_sums(name, rng, shape, axes, count):
    labels, edge_strength = (
        rng.integers(-1, count, shape, np.int32),
        rng.integers(2**20, size=shape, dtype=np.int32),
    )
    weights = random_weights(rng, shape, axes, 999)
    wanted, found = (defaultdict(lambda: np.zeros(3, int)) for _ in range(2))
    for p, q, at in oracles.links(shape, axes):
        low, high = sorted((int(labels[p]), int(labels[q])))
        if 0 <= low < high and weights[at] != NO_LINK:
            wanted[low * 2**32 + high] += (1, edge_strength[p] + edge_strength[q], weights[at])
    with backends.use(name) as backend:
        sums = backend.host(sum_regions(backend.array(labels), backend.array(edge_strength[None]), count))
        for row in backend.host(sum_borders(*map(backend.array, (labels, edge_strength, weights)), count)):
            found[row[0]] += row[1:]
    assert_array_equal(
        sums.T, [((labels == k).sum(), edge_strength[labels == k].sum()) for k in range(count)]
    )
    np.testing.assert_equal(found, wanted)


@PATHS
@given(grids(), st.integers(1, 9))
def test_sums(name, grid, count):
    check_sums(name, *grid, count)


@PATHS
def test_the_table_of_borders_grows(name, rng):
    check_sums(name, rng, (10, 10, 10), 3, 60)


@PATHS
@pytest.mark.parametrize("min_support", [4, 5])
def test_the_switching_median(name, rng, min_support):
    image = rng.choice(np.uint8([10, 12, 200]), (2, 1, 9, 11))
    present, wanted = rng.random((1, 9, 11)) > 0.1, image.copy()
    pads = np.reshape([0, 255, 0, 255, 0, 0, 255, 0, 255], (3, 3))
    for c, y, x in np.ndindex(2, 9, 11):
        is_there = np.pad(present[0], 1)[y : y + 3, x : x + 3]
        nine = np.where(is_there, np.pad(image[c, 0], 1)[y : y + 3, x : x + 3], pads)
        near = np.abs(nine - image[c, 0, y, x]) <= 60
        is_on_line = min_support == 4 and any((near & is_there).any(axis=axis)[::2].all() for axis in (0, 1))
        if near.sum() < min_support and not is_on_line and abs(np.median(nine) - image[c, 0, y, x]) > 60:
            wanted[c, 0, y, x] = np.median(nine)
    with backends.use(name) as backend:
        found = switch_to_median(
            backend.array(image), backend.array(present), np.array([[0, 255, 60]] * 2), min_support, 1
        )
        assert_array_equal(backend.host(found), wanted)
