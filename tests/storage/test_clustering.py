"""Clusterings, mode trees and estimators in files and pickles. gpushift 0.1.0 wrote the pickles in data/."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from numpy.testing import assert_array_equal

import gpushift as gs
from tests.storage.round_trips import (
    DATA,
    assert_loads_on,
    assert_round_trips,
    assert_same,
    load_answers,
    make_blobs,
)

POINTS = make_blobs(150)


def ask_clustering(found, queries=None):
    queries = make_blobs(12, found.centers.shape[1], seed=1) if queries is None else queries
    names = "labels", "centers", "sizes", "converged", "n_iter", "unconverged"
    return {name: getattr(found, name) for name in names} | {
        "bandwidth": np.asarray(found.bandwidth).tolist(),
        "predict": found.predict(queries).tolist(),
        "memberships": found.memberships(queries).tolist(),
    }


def ask_tree(tree):
    return {
        "bandwidths": tree.bandwidths.tolist(),
        "counts": tree.counts,
        "labels": tree.labels(),
        "finest": tree.labels(0),
        "centers": tree.centers[1],
        "lifetimes": tree.lifetimes,
    }


def ask_estimator(fitted):
    names = "cluster_centers_", "labels_", "n_iter_", "n_features_in_"
    queries = make_blobs(12, seed=1)
    if hasattr(fitted, "feature_names_in_"):
        queries = pd.DataFrame(queries, columns=["x", "y"])
    return {name: getattr(fitted, name) for name in names} | {"predict": fitted.predict(queries).tolist()}


@pytest.mark.filterwarnings("ignore:mean shift did not converge")
@pytest.mark.parametrize(
    ("points", "options"),
    [
        (POINTS, {}),
        (POINTS[:, 0].astype(np.float32), {"bandwidth": 1.0, "max_iter": 1}),
        (POINTS, {"bandwidth": [[4, 1], [1, 5]], "kernel": "biweight"}),
        (POINTS, {"bandwidth": 0.9, "labels": "nearest", "min_size": 9}),
        (POINTS, {"adaptive": True, "weights": np.arange(150)}),
        (POINTS, {"bandwidth": 2.5, "blurring": "grid"}),
        (POINTS, {"mask": np.zeros(150, bool)}),
        (POINTS.reshape(10, 15, 2), {"metric": "cosine", "mask": np.eye(10, 15) == 0}),
        (make_blobs(11_000), {"bandwidth": 2.0}),
        (make_blobs(4_100, 16), {"bandwidth": 7.0}),
    ],
)
def test_a_clustering(points, options, tmp_path):
    assert_round_trips(gs.mean_shift(points, **options), ask_clustering, tmp_path)


@pytest.mark.parametrize(
    ("points", "metric"),
    [(POINTS / 40, "haversine"), (POINTS / 40, "poincare"), (POINTS * 1e9 + 1e15, "euclidean")],
)
def test_a_clustering_keeps_its_space(points, metric, tmp_path):
    found = gs.mean_shift(points, metric=metric)
    assert len(found.sizes) == 3
    assert_round_trips(found, lambda found: ask_clustering(found, points[:9]), tmp_path)


def test_results_load_on_any_device(backend, tmp_path):
    assert_loads_on(backend, gs.mean_shift(POINTS, 2.0), ask_clustering, tmp_path)
    assert_loads_on(backend, gs.mode_tree(POINTS, [0.5, 1, 9]), ask_tree, tmp_path)
    assert_loads_on(backend, gs.MeanShift(bandwidth=2).fit(POINTS), ask_estimator, tmp_path)


def test_a_mode_tree(tmp_path):
    assert_round_trips(gs.mode_tree(np.ma.masked_greater(POINTS, 9)), ask_tree, tmp_path)


def test_a_pickle_keeps_the_library():
    points = torch.tensor(POINTS)
    assert torch.is_tensor(pickle.loads(pickle.dumps(gs.mean_shift(points, 2.0))).labels)
    assert torch.is_tensor(pickle.loads(pickle.dumps(gs.mode_tree(points, [1, 2]))).labels())
    assert torch.is_tensor(pickle.loads(pickle.dumps(gs.MeanShift(bandwidth=2).fit(points))).labels_)


def test_an_estimator_keeps_its_parameters(tmp_path):
    options = {
        "bandwidth": np.float32(2),
        "seeds": POINTS[:5],
        "cluster_all": False,
        "n_jobs": 1,
        "max_iter": 9,
    }
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = gs.MeanShift(**options).set_fit_request(sample_weight="counts")
    gs.save(estimator, tmp_path / "unfitted.npz")
    again = gs.load(tmp_path / "unfitted.npz")
    np.testing.assert_equal(again.get_params(), estimator.get_params())
    assert (type(again.bandwidth), hasattr(again, "labels_")) == (np.float32, False)
    assert again.get_metadata_routing().fit.requests == {"sample_weight": "counts"}
    fitted = gs.MeanShift(**options).fit(pd.DataFrame(POINTS, columns=["x", "y"]))
    assert_round_trips(fitted, ask_estimator, tmp_path)
    with pytest.raises(ValueError, match="feature names"):
        gs.load(tmp_path / "result.npz").predict(pd.DataFrame(POINTS, columns=["y", "x"]))


class NamedMeanShift(gs.MeanShift):
    pass


@pytest.mark.parametrize("kind", [gs.MeanShift, NamedMeanShift])
def test_a_pickled_estimator_keeps_other_attributes(kind):
    estimator = kind(bandwidth=2).fit(POINTS)
    estimator.note = "ours"
    again = pickle.loads(pickle.dumps(estimator))
    assert (type(again), again.note) == (kind, "ours")
    assert_array_equal(again.labels_, estimator.labels_)


def test_lazy_labels_are_computed_unless_they_are_too_many(tmp_path, monkeypatch):
    lazy, path = da.from_array(POINTS, (40, 2)), tmp_path / "lazy.npz"
    found, expected = gs.mean_shift(lazy, 2.0), gs.mean_shift(POINTS, 2.0)
    gs.save(found, path)
    assert_same(ask_clustering(gs.load(path)), ask_clustering(expected))
    monkeypatch.setattr("gpushift.clustering.result._MAX_STORED_LAZY_LABELS", 100)
    with pytest.warns(UserWarning, match="150 labels are too many"):
        gs.save(found, path)
    assert gs.load(path).labels is None
    assert_array_equal(gs.load(path).predict(lazy).compute(), expected.labels)


@pytest.mark.parametrize(
    ("name", "ask"),
    [
        ("clustering", ask_clustering),
        ("clustering_gaussian", ask_clustering),
        ("clustering_adaptive_tensor", ask_clustering),
        ("clustering_nearest_matrix", ask_clustering),
        ("clustering_cosine_6d", ask_clustering),
        ("mode_tree", ask_tree),
        ("estimator", ask_estimator),
        ("estimator_frame", ask_estimator),
    ],
)
def test_version_0(name, ask):
    assert_same(ask(gs.load(DATA / f"{name}.pickle")), load_answers("clustering", name))


def test_version_0_of_an_estimators_options():
    estimator = gs.load(DATA / "estimator_frame.pickle")
    assert (estimator.bin_seeding, type(estimator.bandwidth)) == (True, np.float64)
    assert estimator.get_metadata_routing().fit.requests == {"sample_weight": True}


def test_version_0_from_a_dask_array_opens_without_running_its_tasks():
    with pytest.warns(UserWarning, match="`labels` is None"):
        found = gs.load(DATA / "clustering_dask.pickle")
    assert found.labels is None
    assert_array_equal(found.predict(POINTS[:60]), load_answers("clustering", "clustering_dask")["labels"])
