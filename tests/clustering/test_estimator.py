import pickle
import subprocess
import sys
import warnings
from functools import cache
from unittest import mock

import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gpushift as gs
from gpushift.backend import threads
from tests.backends import ONE_PER_PATH, on
from tests.clustering.oracles import agreement, blobs, corners

POINTS, TRUTH = blobs([50, 40, 30], [[0, 0], [7, 0], [0, 9]])


def assert_same_fit(points, atol=1e-9, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        theirs = sklearn.cluster.MeanShift(**options).fit(points)
        warned = len(caught)
        ours = gs.MeanShift(**options).fit(points)
    assert len(caught) == 2 * warned
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=atol, strict=True)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    np.testing.assert_array_equal(ours.predict(points[:20] + 0.013), theirs.predict(points[:20] + 0.013))
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bandwidth": 0.8, "cluster_all": False},
        {"bandwidth": 1.5, "max_iter": 0},
        {"bandwidth": 1.1, "bin_seeding": True, "min_bin_freq": 3},
        {"bandwidth": 1e-3, "bin_seeding": True},
        {"bandwidth": 2, "seeds": [[1, 1], [50, 50], [6, 1]]},
    ],
    ids=str,
)
def test_options_give_scikit_learns_answer(options):
    assert_same_fit(POINTS, **options)


@settings(max_examples=12)
@given(
    axes=st.sampled_from([1, 2, 3, 6, 20]),
    kind=st.sampled_from(["float64", "float32", "int64"]),
    bin_seeding=st.booleans(),
    width=st.sampled_from([1.0, 1.5, 2.0]),
    seed=st.integers(0, 999),
)
def test_random_data_gives_scikit_learns_answer(axes, kind, bin_seeding, width, seed):
    points = blobs([20, 20, 10], np.random.default_rng(seed).normal(0, 6, (3, axes)), 1.5, seed)[0].astype(
        kind
    )
    options = {"bandwidth": width * axes**0.5 + 0.01, "bin_seeding": bin_seeding and axes < 20}
    assert_same_fit(points, 1e-5 if kind == "float32" else 1e-9, **options)


def test_ties_at_the_windows_edge_fall_as_in_scikit_learn():
    assert_same_fit(load_iris().data[::2], bandwidth=0.5)
    assert_same_fit(np.mgrid[:7, :7].reshape(2, -1).T, bandwidth=1)


@cache
def reference():
    return sklearn.cluster.MeanShift(bin_seeding=True).fit(POINTS)


def test_every_backend_gives_it_on_its_own_device(backend):
    points = backend.array(POINTS)
    fitted = gs.MeanShift(bin_seeding=True).fit(points)
    np.testing.assert_allclose(backend.host(fitted.cluster_centers_), reference().cluster_centers_)
    np.testing.assert_array_equal(backend.host(fitted.labels_), reference().labels_)
    np.testing.assert_array_equal(backend.host(fitted.predict(points)), reference().labels_)


@pytest.mark.parametrize("axes", [1, 3, 20])
@pytest.mark.parametrize(
    "options", [{}, {"quantile": 0.01}, {"quantile": 1}, {"n_samples": 90, "random_state": 3}]
)
def test_estimate_bandwidth_is_scikit_learns(axes, options, rng):
    points = rng.lognormal(size=(400, axes))
    expected = sklearn.cluster.estimate_bandwidth(points, **options)
    assert gs.estimate_bandwidth(points, **options) == pytest.approx(expected, rel=1e-9)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["MeanShift", "AdaptiveMeanShift"])
def test_scikit_learns_own_checks_pass(name):
    results = check_estimator(getattr(gs, name)(), on_fail=None)
    assert not [result for result in results if result["status"] == "failed"]
    assert len(results) > 40


def test_pipelines_clones_pickles_and_frames():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(POINTS, columns=["a", "b"])
    fitted = pickle.loads(pickle.dumps(clone(gs.MeanShift(bandwidth=3)).fit(frame)))
    assert list(fitted.feature_names_in_) == ["a", "b"]
    assert agreement(fitted.predict(frame), TRUTH) == 1
    assert (
        agreement(make_pipeline(StandardScaler(), gs.MeanShift(bandwidth=0.8)).fit_predict(frame), TRUTH) == 1
    )


@pytest.mark.parametrize(
    ("options", "points"),
    [
        ({}, POINTS[:, 0]),
        ({}, [[0, np.nan], [1, 1]]),
        ({"bandwidth": 0.1, "seeds": [[99, 99]]}, POINTS),
    ],
)
def test_errors_are_scikit_learns(options, points):
    with pytest.raises(ValueError, match=r"\w") as theirs:
        sklearn.cluster.MeanShift(**options).fit(points)
    with pytest.raises(theirs.type) as ours:
        gs.MeanShift(**options).fit(points)
    assert str(ours.value)[:50] == str(theirs.value)[:50]


@pytest.mark.parametrize(
    "options",
    [
        {"bandwidth": 0},
        {"bandwidth": "2"},
        {"max_iter": -1},
        {"min_bin_freq": 0},
        {"cluster_all": "no"},
        {"n_jobs": 1.5},
    ],
)
def test_the_parameters_that_scikit_learn_refuses_are_named(options):
    for kind in sklearn.cluster.MeanShift, gs.MeanShift:
        with pytest.raises((ValueError, TypeError), match=next(iter(options))):
            kind(**options).fit(POINTS)


@pytest.mark.parametrize("options", [{"quantile": 1.5}, {"quantile": np.nan}, {"n_samples": 0}])
def test_bad_options_of_the_estimate_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        gs.estimate_bandwidth(POINTS, **options)


@on(*ONE_PER_PATH)
@pytest.mark.parametrize("options", [{}, {"bandwidth": 1.2, "bin_seeding": True, "min_bin_freq": 4}])
def test_whole_weights_are_repeats(backend, options, rng):
    repeats = rng.integers(0, 4, len(POINTS))
    weighted = gs.MeanShift(**options).fit(backend.array(POINTS), sample_weight=backend.array(repeats))
    repeated = gs.MeanShift(**options).fit(backend.array(np.repeat(POINTS, repeats, axis=0)))
    np.testing.assert_allclose(
        backend.host(weighted.cluster_centers_), backend.host(repeated.cluster_centers_)
    )


def test_equal_fractional_weights_change_nothing():
    assert gs.estimate_bandwidth(POINTS, sample_weight=np.full(120, 1e-3)) == pytest.approx(
        gs.estimate_bandwidth(POINTS)
    )


@pytest.mark.parametrize("bin_seeding", [False, True])
@pytest.mark.parametrize(
    ("offset", "dtype", "axes"), [(1.7e9, "float64", 2), (5e6, "float32", 2), (1.7e9, "float64", 20)]
)
def test_large_offsets_leave_two_blobs(offset, dtype, axes, bin_seeding):
    points, truth = blobs([200, 200], corners(2, axes, 30))
    fitted = gs.MeanShift(bandwidth=12, bin_seeding=bin_seeding).fit((points + offset).astype(dtype))
    assert agreement(fitted.labels_, truth) == 1


@pytest.mark.parametrize("far", [1e6, 1e300, -1.7e308])
def test_a_far_outlier_does_not_ruin_the_bandwidth(far):
    labels = gs.MeanShift().fit(np.r_[POINTS, [[far, 0]]]).labels_
    assert agreement(labels[:-1], TRUTH) == 1


def test_long_tails_and_far_clusters_are_not_outliers():
    rng = np.random.default_rng(1)
    for points in (blobs([475, 25], [[0, 0], [100, 100]])[0], np.linspace(2e-3, 1, 500)[:, None] ** -1.5):
        points = rng.permutation(points)
        assert gs.estimate_bandwidth(points) == pytest.approx(sklearn.cluster.estimate_bandwidth(points))


def test_many_rows_of_a_no_data_value_do_not_ruin_the_bandwidth():
    labels = gs.MeanShift().fit(np.r_[POINTS, np.full((len(POINTS) // 15, 2), -9999)]).labels_
    assert agreement(labels[: len(POINTS)], TRUTH) == 1


@pytest.mark.parametrize("axes", [15, 200])
def test_bin_seeds_in_high_dimensions_fall_back_to_points(axes):
    bandwidth = 1.6 * axes**0.5
    points, truth = blobs([60, 40], [np.zeros(axes), np.full(axes, 1.4 * bandwidth)])
    assert agreement(gs.MeanShift(bandwidth=bandwidth, bin_seeding=True).fit(points).labels_, truth) == 1


@pytest.mark.parametrize(
    "points",
    [POINTS[:5], POINTS[:1], np.ones((30, 2)), 1 + 1e-13 * POINTS[:8], np.repeat(POINTS[:2], 9, axis=0)],
)
def test_few_points_and_copies_give_scikit_learns_bandwidth_even_if_it_is_0(points):
    assert gs.estimate_bandwidth(points) == pytest.approx(
        sklearn.cluster.estimate_bandwidth(points), abs=1e-14
    )
    fitted = gs.MeanShift(bin_seeding=True).fit(points)
    np.testing.assert_allclose(fitted.cluster_centers_[fitted.labels_], points, atol=1e-11)


def test_the_default_method_as_an_estimator(tmp_path):
    pipeline = make_pipeline(StandardScaler(), gs.AdaptiveMeanShift())
    np.testing.assert_array_equal(pipeline.fit_predict(POINTS), TRUTH)
    fitted = clone(pipeline[-1]).set_params(n_clusters=2).fit(POINTS, sample_weight=2.0)
    gs.save(fitted, tmp_path / "fitted.npz")
    expected = gs.mean_shift(POINTS, n_clusters=2)
    for again in (fitted, gs.load(tmp_path / "fitted.npz"), pickle.loads(pickle.dumps(fitted))):
        assert again.get_params() == fitted.get_params()
        np.testing.assert_array_equal([again.labels_, again.predict(POINTS)], [expected.labels] * 2)
        np.testing.assert_array_equal(again.cluster_centers_, expected.centers)
        np.testing.assert_array_equal(again.persistence_, expected.persistence)


def test_masked_rows_are_left_out():
    points = np.ma.masked_invalid(np.r_[POINTS, [[np.nan, 0]]])
    np.testing.assert_array_equal(
        gs.MeanShift(bin_seeding=True).fit(points).labels_, [*reference().labels_, -1]
    )


@pytest.mark.parametrize("axes", [2, 20])
def test_one_job_uses_one_thread(axes, rng):
    points = rng.normal(size=(1500, axes))
    with gs.config(workers=2), mock.patch.object(threads, "_pool", wraps=threads._pool) as pool:
        gs.MeanShift(n_jobs=1).fit(points)
        assert not pool.called
        gs.MeanShift().fit(points)
        assert pool.called


def test_scikit_learn_loads_only_when_asked_for():
    code = "import sys, gpushift as gs; gs.mean_shift; assert not {'sklearn', 'numba'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
