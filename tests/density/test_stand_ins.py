"""`KernelDensity` and `gaussian_kde` beside their originals, and under those projects' own tests."""

import copy
import importlib
import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import neighbors
from sklearn.utils.estimator_checks import check_estimator

import gpushift as gs
from tests.density import oracle


def list_plain_tests(module):
    """Those that take no arguments and are not marked as slow."""
    functions = (value for name, value in vars(module).items() if name.startswith("test_"))
    return [
        test for test in functions if not (inspect.signature(test).parameters or hasattr(test, "pytestmark"))
    ]


@pytest.mark.filterwarnings("ignore")
def test_scipys_own_tests(monkeypatch, pytestconfig):
    pytestconfig.addinivalue_line("markers", "xslow: SciPy's mark for its slowest tests")
    module = importlib.import_module("scipy.stats.tests.test_kdeoth")
    stand_in = copy.copy(vars(stats)) | {"gaussian_kde": gs.gaussian_kde}
    monkeypatch.setattr(module, "stats", type("stats", (), stand_in))
    tests = list_plain_tests(module)
    assert len(tests) > 10
    for test in tests:
        test()


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_tests(monkeypatch):
    module = importlib.import_module("sklearn.neighbors.tests.test_kde")
    monkeypatch.setattr(module, "KernelDensity", gs.KernelDensity)
    for kernel in ("gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine"):
        module.test_kernel_density(kernel, "scott")
    module.test_kernel_density_sampling()
    module.test_kde_pipeline_gridsearch()
    module.test_kde_sample_weights_error()
    check_estimator(gs.KernelDensity())


@pytest.mark.parametrize("dimensions", [1, 2])
@pytest.mark.parametrize("law", ["lognormal", "standard_cauchy", "poisson"])
def test_large_jobs_are_within_a_fifth_of_a_percent(rng, dimensions, law):
    points = getattr(rng, law)(size=(20_000, dimensions)) @ np.tri(dimensions)
    queries = points + rng.normal(0, 0.3, points.shape)
    ours = gs.gaussian_kde(points.T)
    for found, bandwidth in (
        (ours(queries.T), ours.covariance),
        (np.exp(gs.KernelDensity(bandwidth=0.3).fit(points).score_samples(queries)), 0.3),
    ):
        some = np.argsort(found)[np.geomspace(1, 19_999, 40).astype(int)]
        expected = oracle.exact(queries[some], points, bandwidth)
        assert_allclose(found[some], expected, rtol=2e-3, atol=2e-7 * expected.max())


@pytest.mark.parametrize("metric", ["euclidean", "haversine", "manhattan"])
def test_kernel_density_on_any_device(backend, rng, metric):
    points, weights = rng.uniform(-1, 1, (60, 2)), rng.random(60)
    peer = neighbors.KernelDensity(bandwidth=0.6, metric=metric).fit(points, sample_weight=weights)
    ours = gs.KernelDensity(bandwidth=0.6, metric=metric)
    ours = copy.deepcopy(ours.fit(backend.array(points), sample_weight=backend.array(weights)))
    assert_allclose(
        backend.host(ours.score_samples(backend.array(points + 0.2))), peer.score_samples(points + 0.2)
    )
    assert_allclose(backend.host(ours.sample(3, 1)), peer.sample(3, 1))
    assert ours.score(backend.array(points)) == pytest.approx(peer.score(points))


def test_gaussian_kde_on_any_device(backend, rng):
    points, weights = rng.normal(size=(2, 60)), rng.random(60)
    peer = stats.gaussian_kde(points, "silverman", weights)
    ours = gs.gaussian_kde(backend.array(points), "silverman", backend.array(weights))
    assert_allclose(ours.inv_cov, peer.inv_cov)
    assert_allclose(backend.host(ours(backend.array(points))), peer(points))
    assert_allclose(backend.host(ours.resample(3, seed=1)), peer.resample(3, seed=1))
    assert float(ours.marginal(1).integrate_box_1d(0, 1)) == pytest.approx(
        peer.marginal(1).integrate_box_1d(0, 1)
    )
    for each in (ours, peer):
        each.set_bandwidth(0.2)
    assert_allclose(backend.host(copy.deepcopy(ours).logpdf([0, 1])), peer.logpdf([0, 1]))


def test_they_can_be_saved_and_keep_no_reference(rng, tmp_path):
    points = rng.normal(size=(50, 2))
    estimator, function = gs.KernelDensity(kernel="linear").fit(points), gs.gaussian_kde(points.T.copy(), 0.3)
    expected, points[:] = (estimator.score([[0, 0]]), function([0, 0])), 9
    for index, thing in enumerate((estimator, function)):
        gs.save(thing, tmp_path / f"{index}.npz")
    assert gs.load(tmp_path / "0.npz").score([[0, 0]]) == expected[0]
    assert gs.load(tmp_path / "1.npz")([0, 0]) == pytest.approx(expected[1])
    assert pickle.loads(pickle.dumps(function))([0, 0]) == pytest.approx(expected[1])
