import numpy as np
import pytest

import gpushift as gs
from gpushift.ops.neighbors import nearest_neighbor
from gpushift.ops.spatial_index import build_index
from tests.backends import ONE_PER_PATH, TORCH, on
from tests.clustering.oracles import agreement, blobs, corners


def embeddings(rng, axes=16, shape=(10, 12)):
    truth = np.digitize(np.arange(shape[0] * shape[1]), [60, 100]).reshape(shape)
    vectors = np.eye(3, axes)[truth] + rng.normal(0, 0.04, (*shape, axes))
    return vectors * rng.uniform(0.2, 9, (*shape, 1)), truth


@pytest.mark.parametrize("channels_first", [False, True])
def test_an_embedding_image_and_a_mask_give_a_label_image(backend, channels_first, rng):
    image, truth = embeddings(rng)
    mask = rng.random(truth.shape) < 0.9
    image[~mask] = [0, np.nan] * 8
    image, on_device = (
        backend.array(np.moveaxis(image, -1, 0) if channels_first else image),
        backend.array(mask),
    )
    found = gs.mean_shift(image, 0.5, metric="cosine", mask=on_device)
    np.testing.assert_array_equal(backend.host(found.labels), np.where(mask, truth, -1))
    np.testing.assert_allclose(backend.host(found.centers), np.eye(3, 16), atol=0.03)
    np.testing.assert_array_equal(
        backend.host(found.predict(image, mask=on_device)), backend.host(found.labels)
    )


@on(*TORCH)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_tensors_that_require_gradients(backend, dtype, rng):
    import torch

    image, truth = embeddings(rng)
    tensor = backend.array(image).to(getattr(torch, dtype)).permute(2, 0, 1)[None].requires_grad_()
    found = gs.mean_shift(tensor, metric="cosine", channel_axis=1)
    np.testing.assert_array_equal(backend.host(found.labels), truth[None])
    assert (found.centers.dtype, found.centers.requires_grad) == (torch.float32, False)


def test_the_cosine_bandwidth_is_an_angle():
    points = np.array([[1, 0], [np.cos(2), np.sin(2)]]) * [[1e-200], [1e200]]
    assert [len(gs.mean_shift(points, angle, metric="cosine").sizes) for angle in (1.99, 2.01)] == [2, 1]
    assert gs.mean_shift(points, 2.01, metric="cosine").bandwidth == pytest.approx(2.01)
    assert np.isfinite(gs.mean_shift([[1, 0], [-1, 0]], np.pi, metric="cosine").centers).all()


@pytest.mark.parametrize("axes", [3, 32])
def test_a_sharp_kernel_finds_small_clusters_beside_a_large_one(axes):
    spread = 1e-3 / axes**0.5
    points, truth = blobs([70_000, 41, 40], corners(3, axes, 1), spread)
    found = gs.mean_shift(points.astype("float32"), 1e-3, metric="cosine", kernel="gaussian")
    np.testing.assert_array_equal(found.labels, truth)


def on_the_globe(latitudes, longitudes):
    return np.c_[
        np.cos(latitudes) * np.cos(longitudes), np.cos(latitudes) * np.sin(longitudes), np.sin(latitudes)
    ]


@on(*ONE_PER_PATH, "strict")
@pytest.mark.parametrize("spread", [0.02, 1e-6])
def test_haversine_crosses_the_date_line_and_the_pole(backend, spread):
    places = on_the_globe([0.3, np.pi / 2, -0.8], [np.pi, 0, 1])
    vectors, truth = blobs([60, 50, 40], places, spread)
    points = np.c_[
        np.arctan2(vectors[:, 2], np.hypot(*vectors.T[:2])), np.arctan2(vectors[:, 1], vectors[:, 0])
    ]
    found = gs.mean_shift(backend.array(points), 3.5 * spread, metric="haversine")
    np.testing.assert_array_equal(backend.host(found.labels), truth)
    np.testing.assert_allclose(on_the_globe(*backend.host(found.centers).T), places, atol=spread / 2)


def carried(points, to):
    """The isometry of the Poincaré disc that takes 0 to `to`, on complex numbers."""
    return (points + to) / (1 + np.conj(to) * points)


def as_rows(points):
    return np.c_[points.real, points.imag]


@on(*ONE_PER_PATH, "strict")
@pytest.mark.parametrize(("kernel", "width"), [("epanechnikov", 0.7), ("gaussian", 0.3)])
def test_poincare_separates_clusters_that_crowd_the_rim(backend, kernel, width):
    places = np.array([0, 0.995, 0.995 * np.exp(0.04j)])
    noise, truth = blobs([60, 50, 40], np.zeros((3, 2)), 0.1)
    points = carried(noise @ [1, 1j], places[truth])
    found, moved = (
        gs.mean_shift(backend.array(as_rows(some)), width, metric="poincare", kernel=kernel)
        for some in (points, carried(points, 0.3 - 0.6j))
    )
    np.testing.assert_array_equal(backend.host(found.labels), truth)
    centers = backend.host(found.centers) @ [1, 1j]
    assert abs(carried(centers, -places)).max() < 0.05
    np.testing.assert_allclose(backend.host(moved.centers), as_rows(carried(centers, 0.3 - 0.6j)), atol=1e-5)


def test_the_poincare_bandwidth_is_a_hyperbolic_distance():
    points = np.tanh(np.array([1, 3.5]) / 2)
    assert [len(gs.mean_shift(points, width, metric="poincare").sizes) for width in (2.49, 2.51)] == [2, 1]
    assert gs.mean_shift(points, 2.51, metric="poincare").centers == pytest.approx(np.tanh(2.25 / 2))


@pytest.mark.parametrize("metric", ["haversine", "poincare"])
@pytest.mark.parametrize("size", [200, 6000])
def test_defaults_work_on_manifolds(metric, size):
    points, truth = blobs([size, size], [[0.6, 0], [0, -0.5]], 0.03)
    assert agreement(gs.mean_shift(points, metric=metric).labels, truth) > 0.999


@pytest.mark.parametrize(
    ("points", "options", "complaint"),
    [
        ([[0.1, 0.2], [48.8, 2.3]], {"metric": "haversine"}, r"row 1 .* degrees"),
        ([[0.1, 120.0]], {"metric": "haversine"}, "degrees"),
        ([[0.1, 0.2, 0.3]], {"metric": "haversine"}, "3 columns"),
        ([[0.1, 0.2]], {"metric": "haversine", "bandwidth": 50}, "kilometres"),
        ([[0.1, 0.2], [0.6, 0.8]], {"metric": "poincare"}, r"row 1 .* ball"),
        ([[1, 2], [1, 1], [0, 0]], {"metric": "cosine"}, r"row 2 .* no direction"),
        ([[1, 2]], {"metric": "cosine", "bandwidth": [1, 1]}, "one number"),
        (np.ones((8, 9, 16)), {"metric": "cosine"}, r"channel_axis=0 for \(D, H, W\)"),
        (np.ones((2, 16, 8, 9)), {"metric": "cosine", "channel_axis": 1}, "batch"),
    ],
)
def test_points_outside_the_space_are_refused(points, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        gs.mean_shift(points, **options)


@on(*TORCH)
def test_masked_uint16_tensors(backend):
    points = backend.array([[900, 0], [901, 1], [0, 0], [0, 700]], "uint16")
    mask = backend.array([True, True, False, True])
    labels = gs.mean_shift(points, 0.1, metric="cosine", mask=mask).labels
    np.testing.assert_array_equal(backend.host(labels), [0, 0, -1, 1])
    moved = gs.mean_shift_steps(points, 0.1, weights=mask, metric="cosine")
    np.testing.assert_allclose(backend.host(moved)[3], [0, 1], atol=1e-6)


@on("torch-portable")
def test_autocast_does_not_coarsen_distances(backend):
    import torch

    points = backend.array(np.random.default_rng(0).normal(size=(50, 20)))
    with torch.autocast("cpu"):
        squared = nearest_neighbor(points, build_index(points, scale=1.0, approximate=True))[1]
    assert backend.host(squared).max() < 1e-3
