"""Every path, and every tile, gives the same regions."""

import math
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import gpushift as gs
from gpushift.backend.arrays import namespace
from gpushift.segmentation.features import compute_halo
from gpushift.segmentation.region_graph import find_fragments
from tests import backends
from tests.backends import CUDA, ONE_PER_PATH, on
from tests.emulator.memory import Traffic
from tests.segmentation.scenes import assert_same, assert_well_formed, cells, photo, prepare, salted


def test_every_backend_gives_the_same(backend):
    image, mask = photo(20, 70), np.indices((20, 70)).sum(axis=0) > 5
    with gs.config(kernels="auto"):
        wanted = gs.segment(image, scale=0.05, mask=mask, spatial_radius=3)
    found = gs.segment(backend.array(image), scale=0.05, mask=mask, spatial_radius=3)
    assert wanted.count > 3
    assert_array_equal(backend.host(found.labels), wanted.labels)
    assert_array_equal(backend.host(found.mean_image()), wanted.mean_image(), strict=True)
    assert_array_equal(backend.host(found.overlay()), wanted.overlay(), strict=True)
    assert_array_equal(backend.host(found.at(n_regions=2).labels), wanted.at(n_regions=2).labels)
    assert_same(found.table() | found.neighbors(), wanted.table() | wanted.neighbors())


@on(*ONE_PER_PATH[1:])
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_every_path_gives_the_same_on_a_volume(backend, rng, dtype):
    volume = (3000 + 300 * ndimage.gaussian_filter(rng.normal(size=(7, 18, 9)), 1.5)).astype(dtype)
    wanted, found = (
        gs.segment(v, ndim=3, n_regions=9, spacing=(1.2, 1, 1)) for v in (volume, backend.array(volume))
    )
    assert_array_equal(backend.host(found.labels), wanted.labels)
    assert_allclose(backend.host(found.overlay()), wanted.overlay(), atol=1)


@pytest.mark.parametrize("name", ONE_PER_PATH[1:])
@settings(max_examples=10)
@given(st.data())
def test_every_path_gives_the_same_on_any_input(name, data):
    shape = data.draw(st.lists(st.integers(1, 9), min_size=1, max_size=3))
    shape[-1] *= data.draw(st.sampled_from([1, 3]))
    dtype, channels = data.draw(
        st.sampled_from([("uint8", 3), ("uint16", 1), ("float32", 1), ("float64", 1)])
    )
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    scene = ndimage.gaussian_filter(rng.normal(128, 300, (*shape, channels)), 2).clip(0, 255).astype(dtype)
    scene[rng.random(shape) < data.draw(st.sampled_from([0, 0.1]))] = 255
    options = data.draw(st.sampled_from([{"scale": 0.01}, {"n_regions": 1 + math.prod(shape) // 9}]))
    options = options | {"ndim": len(shape), "channel_axis": 0, "spatial_radius": 1}
    options["mask"] = rng.random(shape) >= data.draw(st.sampled_from([0, 0.2]))
    with warnings.catch_warnings(action="ignore"):  # Of islands, which rule out the count.
        wanted = gs.segment(np.moveaxis(scene, -1, 0), **options)
        with backends.use(name) as backend:
            image = backend.array(scene)
            found = backend.host(gs.segment(namespace(image).moveaxis(image, -1, 0), **options).labels)
    assert_array_equal(found, wanted.labels)
    assert_array_equal(found >= 0, options["mask"])
    assert_well_formed(found, wanted.count)


@on(*ONE_PER_PATH[1:], "strict")
@pytest.mark.parametrize(("dtype", "fraction"), [("uint8", 0.1), ("uint16", 0.02)])
def test_every_path_gives_the_same_superpixels_in_impulsive_noise(backend, rng, dtype, fraction):
    image = salted(photo(24, 36), fraction, rng).astype(dtype)
    image[12] = 255
    options = {"n_regions": 9, "spatial_radius": 1, "mask": rng.random((24, 36)) > 0.02}
    with gs.config(kernels="auto"):
        wanted = gs.segment(image, **options)
    assert_array_equal(backend.host(gs.segment(backend.array(image), **options).labels), wanted.labels)


@on(*ONE_PER_PATH[1:], "strict")
def test_every_path_grows_the_same_markers(backend):
    image, markers = photo(20, 30), np.zeros((20, 30), np.uint8)
    markers[3, 2:20], markers[10:18, 25] = 4, 9
    with gs.config(kernels="auto"):
        wanted = gs.segment(image, markers=markers, spatial_radius=1)
    found = gs.segment(backend.array(image), markers=backend.array(markers), spatial_radius=1)
    assert_array_equal(backend.host(found.labels), wanted.labels)


@on(*ONE_PER_PATH[1:], "strict")
@pytest.mark.parametrize("shape", [(25, 50), (17, 18, 19)])
def test_every_path_finds_the_same_objects(backend, rng, shape):
    image = 4000 - cells(rng, shape, 4)[0].astype(np.float32)
    image[..., 0] = np.nan
    with gs.config(kernels="auto"):
        wanted = gs.segment_objects(image, ndim=len(shape))
    found = gs.segment_objects(backend.array(image), ndim=len(shape))
    assert wanted.count > 1
    assert found.parameters == wanted.parameters
    assert_array_equal(backend.host(found.labels), wanted.labels)
    assert_same(found.table(), wanted.table(), rtol=1e-5)


@on(CUDA[0])
def test_the_card_is_waited_for_a_few_times(backend):
    if backend.driver is None:
        pytest.skip("only the emulator counts waits")
    image, before = backend.array(photo(20, 30)), Traffic.waits
    gs.segment(image, spatial_radius=2)
    assert Traffic.waits - before <= 7


def test_a_tile_with_its_halo_gives_the_fragments_of_the_whole():
    image, present = photo(70, 260), np.ones((1, 70, 260), bool)
    present[..., :5] = False
    quantized, _, params = prepare(image, present)
    whole = find_fragments(quantized, present, params, (0, 0, 0), present)

    halo = compute_halo(params)[2]
    tile = find_fragments(quantized[..., 128 - halo : 192 + halo], None, params, (0, 0, 128 - halo), None)
    (own, found), (same, wanted) = (
        np.unique(labels, return_inverse=True)
        for labels in (tile.labels[..., halo:-halo], whole.labels[..., 128:192])
    )
    assert_array_equal(found, wanted)
    assert_array_equal(tile.graph.sums[:, own], whole.graph.sums[:, same])
