import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st

import gpushift as gs
from gpushift.backend.libraries import Torch
from gpushift.backend.threads import one_blas_thread
from gpushift.core.kernels import SHIFT_KERNELS
from tests import backends
from tests.backends import CUDA, ONE_PER_PATH, on
from tests.clustering import oracles
from tests.clustering.oracles import agreement, blobs, corners

DATA = Path(__file__).parents[1] / "density" / "data"
POINTS, TRUTH = blobs([60, 40, 20], [[0, 0], [9, 0], [0, 11]])
WIDTHS = {"epanechnikov": 2.5, "biweight": 3.0, "gaussian": 1.0}


@pytest.mark.parametrize("kernel", SHIFT_KERNELS)
def test_centres_are_the_plain_iterations_on_every_backend(backend, kernel):
    weights = np.linspace(1, 1.5, len(POINTS))
    found = gs.mean_shift(
        backend.array(POINTS), WIDTHS[kernel], kernel=kernel, weights=backend.array(weights)
    )
    centers = backend.host(found.centers)
    np.testing.assert_allclose(
        centers, oracles.climb(centers, POINTS, WIDTHS[kernel], kernel, weights, 1e-9)[0], atol=1e-4
    )
    np.testing.assert_array_equal(backend.host(found.labels), TRUTH)
    np.testing.assert_array_equal(backend.host(found.sizes), [60, 40, 20])
    np.testing.assert_array_equal(backend.host(found.predict(backend.array([[8.0, 1], [-30, 0]]))), [1, 0])
    assert (found.converged, found.bandwidth) == (True, WIDTHS[kernel])


@on(*ONE_PER_PATH)
def test_old_faithful_gives_the_modes_and_labels_of_r(backend):
    kms = json.loads((DATA / "r_reference.json").read_text())["faithful_kms"]
    points = np.loadtxt(DATA / "faithful.csv", delimiter=",", skiprows=1)
    found = gs.mean_shift(backend.array(points), kms["H"], kernel="gaussian")
    np.testing.assert_allclose(backend.host(found.centers), kms["modes"], rtol=1e-5)
    np.testing.assert_array_equal(
        backend.host(found.labels) + 1, np.loadtxt(Path(__file__).with_name("faithful_labels.txt")).ravel()
    )
    np.testing.assert_array_equal(found.bandwidth, kms["H"])


def test_defaults_find_short_and_long_eruptions():
    points = np.loadtxt(DATA / "faithful.csv", delimiter=",", skiprows=1)
    assert agreement(gs.mean_shift(points).labels, (points[:, 0] < 3).astype(int)) > 0.97
    assert len(gs.mean_shift(points).sizes) == 2


@pytest.mark.parametrize("name", ONE_PER_PATH)
@pytest.mark.filterwarnings("ignore:.*grid")  # It is not read, so it is as small as can be.
@given(
    axes=st.sampled_from([1, 2, 3]),
    kernel=st.sampled_from(SHIFT_KERNELS),
    width=st.sampled_from([0.12, 0.25, 0.5, 1.0]),
    seed=st.integers(0, 999),
)
def test_centres_are_the_highest_modes_of_kde_that_points_reach(name, axes, kernel, width, seed):
    axes = 2 if name in CUDA else axes  # Each number of axes is another kernel to compile.
    points, width = blobs([30, 20], [np.zeros(axes), np.full(axes, 4)], seed=seed)[0], width * WIDTHS[kernel]
    weights = np.random.default_rng(seed).uniform(0.5, 1, 50)
    with backends.use(name) as backend:
        found = gs.mean_shift(backend.array(points), width, kernel=kernel, weights=weights, tol=1e-5)
        centers = backend.host(found.centers)
    density = gs.kde(points, width, kernel=kernel, weights=weights, method="exact", shape=4)
    step = 1e-6 if kernel == "epanechnikov" else 3e-4  # Its tops are exact, but may be close to a kink.
    heights, nudges = density(centers), np.r_[np.eye(axes), -np.eye(axes)] * step * width
    assert (density((centers + nudges[:, None]).reshape(-1, axes)).reshape(2 * axes, -1) < heights).all()
    tops = oracles.climb(points, points, width, kernel, weights, 1e-7, 9999)[0]
    near = oracles.squared_distances(tops, centers) <= (width * (1 if kernel == "epanechnikov" else 0.5)) ** 2
    assert (near & (heights >= density(tops)[:, None] * (1 - 1e-5))).any(axis=1).all()


@pytest.mark.parametrize("kernel", SHIFT_KERNELS)
def test_centres_are_the_modes_of_kde_where_those_are_apart(kernel):
    modes = gs.kde(POINTS, WIDTHS[kernel], kernel=kernel, method="exact").modes()
    np.testing.assert_allclose(gs.mean_shift(POINTS, WIDTHS[kernel], kernel=kernel).centers, modes, atol=0.01)


def test_a_bandwidth_for_each_axis_undoes_their_units():
    plain, stretched = gs.mean_shift(POINTS, 2.5), gs.mean_shift(POINTS * [1e-9, 1e9], [2.5e-9, 2.5e9])
    np.testing.assert_allclose(stretched.centers / [1e-9, 1e9], plain.centers)
    np.testing.assert_array_equal(stretched.labels, plain.labels)


def test_crescents_follow_basins_unless_told_otherwise(rng):
    angles = np.clip(rng.normal(0, 0.6, 1200), -1.4, 1.4)
    truth = np.arange(1200) % 2
    points = np.c_[np.sin(angles), np.cos(angles)] * (1 + 0.6 * truth[:, None]) + rng.normal(
        0, 0.02, (1200, 2)
    )
    weights = np.exp(-3 * np.abs(angles))
    basin, nearest = (
        gs.mean_shift(points, 0.17, kernel="gaussian", weights=weights, labels=rule)
        for rule in ("basin", "nearest")
    )
    assert agreement(basin.labels, truth) > 0.99 > 0.9 > agreement(nearest.labels, truth)
    np.testing.assert_array_equal(
        nearest.labels, oracles.squared_distances(points, nearest.centers).argmin(axis=1)
    )
    for found in (basin, nearest):
        np.testing.assert_array_equal(found.predict(points), found.labels)


def test_equal_clusters_are_numbered_by_place(backend, rng):
    points, truth = blobs([15] * 4, [[0, 0], [0, 20], [20, 40], [40, 0]], 1e-3)
    order = rng.permutation(60)
    np.testing.assert_array_equal(
        backend.host(gs.mean_shift(backend.array(points[order]), 3).labels), truth[order]
    )


@on("torch-portable")
def test_a_device_without_float64(backend):
    with mock.patch.object(Torch, "has_float64", return_value=False):
        found = gs.mean_shift(backend.array(POINTS + 1e5, "float32"))
    np.testing.assert_array_equal(backend.host(found.labels), TRUTH)


def test_weights_act_as_repeats(rng):
    repeats = rng.integers(0, 4, 120) * (1 + 4 * (TRUTH == 2))
    weighted, repeated = (
        gs.mean_shift(POINTS, 2.5, weights=repeats * 1e-300),
        gs.mean_shift(np.repeat(POINTS, repeats, axis=0), 2.5),
    )
    np.testing.assert_allclose(weighted.centers, repeated.centers)
    np.testing.assert_array_equal(weighted.sizes, [20, 60, 40])


def test_min_size_leaves_small_clusters_unassigned():
    found = gs.mean_shift(POINTS, 2.5, min_size=21)
    np.testing.assert_array_equal(found.labels, np.where(TRUTH == 2, -1, TRUTH))
    assert (found.sizes.tolist(), len(found.centers), found.predict([0, 11]).tolist()) == ([60, 40], 2, [-1])
    assert gs.mean_shift(POINTS, 2.5, min_size=99).centers.shape == (0, 2)


@on(*ONE_PER_PATH, "strict")
@pytest.mark.parametrize(
    "options", [{}, {"metric": "poincare", "adaptive": True}, {"seeds": [[9, 9]]}], ids=str
)
def test_a_mask_that_hides_everything_leaves_no_clusters(backend, options):
    image, mask = backend.array(np.full((5, 6, 2), np.nan)), backend.array(np.zeros((5, 6), bool))
    found = gs.mean_shift(image, mask=mask, **options)
    np.testing.assert_array_equal(backend.host(found.labels), np.full((5, 6), -1), strict=True)
    assert (tuple(found.centers.shape), tuple(found.sizes.shape), found.converged) == ((0, 2), (0,), True)
    assert backend.host(found.predict(backend.array([[0.1, 0.2]]))) == [-1]
    assert tuple(found.memberships(image, mask=mask).shape) == (5, 6, 0)


def test_queries_may_all_be_masked():
    found, hidden = gs.mean_shift(POINTS, 2.5), np.ma.masked_all((4, 2), int)
    assert found.predict(hidden).tolist() == [-1] * 4
    np.testing.assert_array_equal(found.memberships(hidden), np.zeros((4, 3)))
    assert np.isnan(gs.ridges(POINTS, 1, seeds=hidden)).all()


@pytest.mark.parametrize("labels", ["basin", "nearest"])
def test_given_seeds_decide_the_centres(labels):
    found = gs.mean_shift(POINTS, 2.5, seeds=[[1, 1], [8, 0], [70, 70]], labels=labels)
    np.testing.assert_array_equal(found.labels, TRUTH == 1)


def test_failing_to_converge_warns_and_is_reported():
    with pytest.warns(RuntimeWarning, match="did not converge") as caught:
        found = gs.mean_shift(POINTS, 1.0, kernel="gaussian", max_iter=2)
    assert (found.converged, found.n_iter, found.unconverged, caught[0].filename) == (False, 2, 120, __file__)


def test_seeds_have_time_to_cross_a_plateau():
    found = gs.mean_shift(np.random.default_rng(1).random((1000, 2)), 0.1, kernel="gaussian", tol=1e-4)
    assert found.converged
    assert found.n_iter > 300


def test_inputs_as_people_hold_them():
    frozen = np.asfortranarray(POINTS).astype(">f8")
    frozen.flags.writeable = False
    for points in (POINTS.tolist(), frozen, POINTS.astype("float16"), (POINTS * 5 + 50).astype("uint8")):
        np.testing.assert_array_equal(gs.mean_shift(points).labels, TRUTH)
    holed = np.r_[[[np.nan, 0]], POINTS]
    for found in (gs.mean_shift(np.ma.masked_invalid(holed)), gs.mean_shift(holed, mask=np.arange(121) > 0)):
        np.testing.assert_array_equal(found.labels, [-1, *TRUTH])
        assert found.sizes.sum() == 120
    assert found.predict(np.empty((0, 2))).shape == (0,)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"points": [[0, 1], [np.nan, 1]]}, "row 1"),
        ({"points": np.empty((0, 2))}, "empty"),
        ({"weights": -np.ones(120)}, "row 0"),
        ({"bandwidth": 0}, "above 0"),
        ({"bandwidth": "scott"}, "select_bandwidth"),
        ({"bandwidth": [[1, 2], [2, 1]]}, "positive definite"),
        ({"kernel": "flat"}, "'epanechnikov'"),
        ({"adaptive": "yes"}, "adaptive must be"),
        ({"seeds": [[1, 2, 3]]}, r"seeds must have shape \(n, 2\)"),
        ({"seeds": [[99, 99]], "bandwidth": 1}, "no point is within"),
        ({"blurring": True, "adaptive": True}, "neither"),
    ],
)
def test_bad_input_names_the_cause(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        gs.mean_shift(**{"points": POINTS} | options)


def blas_threads():
    return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]


def test_jobs_at_once_agree_and_give_blas_back():
    points, truth = blobs([300, 200], corners(2, 20, 14))
    gs.mean_shift(points, 7)  # Numba loads SciPy's BLAS.
    before = blas_threads()
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda _: gs.mean_shift(points, 7), range(6)):
            np.testing.assert_array_equal(found.labels, truth)
    assert blas_threads() == before
    with one_blas_thread():
        assert 1 in blas_threads()


@pytest.mark.parametrize("axes", [1, 2, 5])
def test_the_plot_marks_every_centre(axes):
    from matplotlib.figure import Figure

    points = blobs([60, 40], [np.zeros(axes), np.full(axes, 9)])[0]
    ax = gs.mean_shift(points).plot(points, Figure().subplots())
    assert [text.get_text() for text in ax.texts] == ["0", "1"]
    assert np.ptp(ax.collections[-1].get_offsets()[:, 0]) == pytest.approx(
        9 * (axes**0.5 if axes > 2 else 1), abs=1
    )


@on(*ONE_PER_PATH)
def test_the_default_bandwidth_is_the_same_everywhere(backend):
    found = gs.mean_shift(backend.array(POINTS[:60]))
    with gs.config(kernels="auto"):
        assert found.bandwidth == pytest.approx(gs.mean_shift(POINTS[:60]).bandwidth)


def test_a_new_point_gets_the_mode_that_it_climbs_to():
    points = oracles.blobs([400, 40], [0, 5], [1, 0.02])[0]
    found, queries = gs.mean_shift(points, 1.0, kernel="gaussian"), np.linspace(2, 5, 30)[:, None]
    ends = oracles.climb(queries, points, 1.0, "gaussian")[0]
    expected = oracles.squared_distances(ends, found.centers).argmin(axis=1)
    assert (found.labels[oracles.squared_distances(queries, points).argmin(axis=1)] != expected).any()
    np.testing.assert_array_equal(found.predict(queries), expected)
