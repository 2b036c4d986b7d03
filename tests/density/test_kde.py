import runpy
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import gpushift as gs
from tests import backends
from tests.backends import ONE_PER_PATH, on
from tests.density import oracle
from tests.density.oracle import FAITHFUL, R, assert_near_peak


@pytest.mark.parametrize(
    ("count", "shape"), [(1, (40,)), (5000, (40,)), (1, (25, 21)), (4200, (21, 17)), (30, (14, 12, 13))]
)
def test_binning_is_within_a_fifth_of_a_percent_at_four_nodes_a_bandwidth(backend, rng, count, shape):
    points, weights = rng.normal(size=(count, len(shape))), rng.random(count)
    bounds = [(-1.5, -1.5 + 0.15 * (length - 1)) for length in shape]
    density = gs.kde(backend.array(points), 0.6, weights=weights, shape=shape, bounds=bounds, method="fft")
    axes = [backend.host(axis) for axis in density.axes]
    assert [(axis[0], axis[-1]) for axis in axes] == bounds
    assert_near_peak(backend.host(density.values), oracle.on_grid(axes, points, 0.6, weights), 2e-3)


@pytest.mark.parametrize("kernel", oracle.PROFILES)
@pytest.mark.parametrize(
    "bandwidth", [0.7, [0.9, 0.5], [[0.8, -0.3], [-0.3, 0.4]]], ids=["1d", "axes", "matrix"]
)
def test_every_kernel_and_form_of_bandwidth(rng, kernel, bandwidth):
    points = rng.normal(size=(400, 2) if np.ndim(bandwidth) else 400)
    options = {"kernel": kernel, "shape": 30, "bounds": (-2, 2)}
    exact, binned = (gs.kde(points, bandwidth, method=method, **options) for method in ("exact", "fft"))
    expected = oracle.on_grid(exact.axes, points, bandwidth, kernel=kernel)
    assert_near_peak(exact.values, expected, 1e-9)
    assert_near_peak(binned.values, expected, 0.04 if kernel == "uniform" else 2e-3)
    assert binned.values.min() >= 0


def test_the_fft_and_the_exact_sum_on_every_backend(backend, rng):
    points, matrix = rng.normal(size=(60, 2)).astype(np.float32), [[1.5, 0.5], [0.5, 1]]
    for method, share in (("fft", 3e-3), ("exact", 1e-6)):
        density = gs.kde(
            backend.array(points), matrix, kernel="biweight", shape=12, bounds=(-1, 1), method=method
        )
        values, axes = backend.host(density.values), [backend.host(axis) for axis in density.axes]
        assert values.dtype == np.float32
        assert_near_peak(values, oracle.on_grid(axes, points, matrix, kernel="biweight"), share)


@on(*ONE_PER_PATH)
@pytest.mark.parametrize("dimensions", [1, 2])
def test_boxes_approximate_the_gaussian(backend, rng, dimensions):
    points = rng.normal(size=(300, dimensions))
    density = gs.kde(backend.array(points), 0.5, shape=30, bounds=(-2, 2), method="box")
    axes = [backend.host(axis) for axis in density.axes]
    assert_near_peak(backend.host(density.values), oracle.on_grid(axes, points, 0.5), 0.02)


def test_values_match_r_and_scipy():
    reference = R["faithful_exact"]
    np.testing.assert_allclose(
        gs.kde(FAITHFUL, reference["H"])(reference["points"]), reference["density"], rtol=1e-9
    )
    reference = R["eruptions_exact"]
    np.testing.assert_allclose(
        gs.kde(FAITHFUL[:, 0], reference["h"])(reference["points"]), reference["density"], rtol=1e-9
    )
    peer = stats.gaussian_kde(FAITHFUL.T, weights=FAITHFUL[:, 1])
    np.testing.assert_allclose(
        gs.kde(FAITHFUL, peer.covariance, weights=FAITHFUL[:, 1])(FAITHFUL), peer(FAITHFUL.T)
    )


@given(
    dimensions=st.integers(1, 2),
    count=st.sampled_from([1, 7, 4100]),
    bandwidth=st.sampled_from([0.3, 1.1, 9.0, 400.0]),
    low=st.floats(-3, 0),
    length=st.integers(12, 17),
)
def test_any_window_and_any_wide_bandwidth(dimensions, count, bandwidth, low, length):
    points = np.random.default_rng(count).normal(low + 1, 0.5 + bandwidth / 2, (count, dimensions))
    density = gs.kde(points, bandwidth, shape=length, bounds=(low, low + 2), method="fft")
    assert_near_peak(density.values, oracle.on_grid(density.axes, points, bandwidth), 3e-3)


@pytest.mark.parametrize("name", ["torch", *ONE_PER_PATH])
@given(
    shape=st.lists(st.integers(5, 9), min_size=1, max_size=3),
    count=st.integers(1, 200),
    dtype=st.sampled_from(["float64", "float32", "int16", "uint8"]),
    view=st.sampled_from([lambda x: x.T, lambda x: x.T[::2, :]]),
    kernel=st.sampled_from(["gaussian", "gaussian", "triweight"]),
    method=st.sampled_from(["fft", "exact"]),
    is_weighted=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_shape_type_and_stride(name, shape, count, dtype, view, kernel, method, is_weighted, seed):
    rng = np.random.default_rng(seed)
    columns = rng.uniform(10, 40, (len(shape), count)).astype(dtype)
    points, widths = view(columns), rng.uniform(25, 40, len(shape)) * (1 if kernel == "gaussian" else 3)
    weights = rng.random(len(points)) if is_weighted else None
    options = {"weights": weights, "kernel": kernel, "shape": shape, "bounds": (15, 45), "method": method}
    with backends.use(name) as backend:
        density = gs.kde(view(backend.array(columns)), widths, **options)
        values, axes = backend.host(density.values), list(map(backend.host, density.axes))
        logs = backend.host(density.log(points + 0.5))
    expected = oracle.on_grid(axes, points, widths, weights, kernel)
    assert_near_peak(values, expected, 1e-6 if method == "exact" else 2e-3 if kernel == "gaussian" else 0.02)
    np.testing.assert_allclose(
        np.exp(logs), oracle.exact(points + 0.5, points, widths, weights, kernel), rtol=1e-5
    )


def test_adaptive_bandwidths_over_several_octaves(rng):
    points = rng.normal(size=(1500, 2)) * rng.choice([0.1, 2], (1500, 1))
    density = gs.kde(points, 0.1, adaptive=True, bounds=(-2, 2), shape=241)
    queries = oracle.nodes(density.axes)[::13, ::13]
    assert np.ptp(np.log2(density.factors)) > 3
    expected = oracle.exact(queries, points, 0.1, factors=density.factors)
    np.testing.assert_allclose(density.values[::13, ::13].ravel(), expected, rtol=0.02)


@pytest.mark.parametrize("dimensions", [4, 40])
def test_any_dimension(backend, rng, dimensions):
    points, queries = rng.normal(size=(50, dimensions)), rng.normal(size=(3, dimensions))
    density = gs.kde(backend.array(points), 1.5)
    assert density.method == "exact"
    np.testing.assert_allclose(backend.host(density(queries)), oracle.exact(queries, points, 1.5), rtol=1e-7)


def test_grids_in_four_dimensions(rng):
    points = rng.normal(size=(30, 4))
    for method in ("auto", "fft"):
        density = gs.kde(points, 1.0, shape=6, bounds=(-1, 1), method=method)
        assert_near_peak(density.values, oracle.on_grid(density.axes, points, 1.0), 3e-3)
    inside = np.prod(stats.norm.cdf(1 - points) - stats.norm.cdf(-1 - points), axis=1).mean()
    assert density.mass_outside == pytest.approx(1 - inside, abs=0.01)


def test_a_huge_first_row_costs_no_digits(rng):
    points = np.r_[-3.4e38, rng.normal(size=50)]
    np.testing.assert_allclose(gs.kde(points, 0.3)([0, 1]), oracle.exact([0, 1], points, 0.3))


def test_transposed_and_absurdly_scaled_data_is_named():
    with pytest.raises(ValueError, match="transpose"):
        gs.kde(FAITHFUL.T)
    with pytest.raises(ValueError, match="transpose"):
        gs.kde(np.tile(FAITHFUL.T, (2, 1)))
    with pytest.raises(ValueError, match="unit"):
        gs.kde(FAITHFUL * 1e200)


def test_extended_boxes_track_the_exact_error_while_equal_boxes_jump():
    errors = runpy.run_path(str(oracle.DATA.parents[2] / "examples/density_boxes.py"))["errors"]()
    np.testing.assert_allclose(errors["extended boxes"], errors["exact"], rtol=0.1)
    assert np.diff(errors["equal boxes"]).max() > 10 * abs(np.diff(errors["extended boxes"])).max()


@pytest.mark.parametrize("bandwidth", ["auto", "silverman", "plugin"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (60, 1.7e9)])
def test_units_and_offsets_change_nothing(rng, bandwidth, scale, offset):
    points = rng.gamma(3, size=(2000, 2))
    scales = np.array([scale, scale if bandwidth == "plugin" else 1])  # That of ks depends on their ratio.
    plain, moved = gs.kde(points, bandwidth), gs.kde(points * scales + [offset, 0], bandwidth)
    assert_near_peak(moved.values * scales.prod(), plain.values, 1e-4)
    assert oracle.integral(moved.values, moved.axes) == pytest.approx(1, abs=1e-3)


@on(*ONE_PER_PATH)
@pytest.mark.parametrize(("count", "method"), [(200, "exact"), (1500, "fft")])
def test_adaptive_bandwidths_follow_abramson(backend, rng, count, method):
    points, weights = rng.standard_t(5, count), rng.random(count)
    pilot = oracle.exact(points, points, 0.3, weights)
    factors = (pilot / stats.gmean(pilot, weights=weights)) ** -0.5
    density = gs.kde(
        backend.array(points), 0.3, weights=weights, adaptive=True, method=method, shape=120, bounds=(-4, 4)
    )
    np.testing.assert_allclose(backend.host(density.factors), np.minimum(factors, 16), rtol=2e-3)
    expected = oracle.exact(backend.host(density.axes[0]), points, 0.3, weights, factors=factors)
    assert_near_peak(backend.host(density.values), expected, 2e-3)


def test_adaptive_estimates_are_better_for_a_peak_with_wide_shoulders(rng):
    points = rng.normal(size=(4000, 2)) * rng.choice([0.15, 1], (4000, 1))

    def error(adaptive):
        density = gs.kde(points, adaptive=adaptive, bounds=(-2, 2), shape=200)
        truth = sum(oracle.on_grid(density.axes, [[0, 0]], scale) for scale in (0.15, 1)) / 2
        return np.sum((density.values - truth) ** 2)

    assert error(True) < error(False)


@pytest.mark.parametrize(("points", "weights"), [([3.0], None), ([3] * 9000, None), ([1, 3, 8], [0, 2, 0])])
def test_one_place_needs_a_bandwidth(points, weights):
    assert gs.kde(points, 0.5, weights=weights)(3) == pytest.approx(stats.norm.pdf(0, scale=0.5), rel=1e-3)
    with pytest.raises(ValueError, match="Pass a bandwidth"):
        gs.kde(points, weights=weights)


@pytest.mark.parametrize("count", [20, 20_000])
@pytest.mark.parametrize(
    "options", [{}, {"bandwidth": 1}, {"bandwidth": 1, "bounds": (-1, 1), "boundary": "periodic"}]
)
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_bad_row_is_named(rng, count, options, bad):
    points = rng.normal(size=(count, 2))
    points[[13, 17], 1] = bad
    with pytest.raises(ValueError, match="row 13"):
        gs.kde(points, **options)
    with pytest.raises(ValueError, match="row 13"):
        gs.kde(points[:, 0], weights=abs(points[:, 1]), **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shape": 100_000}, "10,000,000,000 nodes and takes 74.5 GiB"),
        ({"shape": 1}, "shape"),
        ({"bounds": [(0, 1)] * 3}, "bounds"),
        ({"bounds": (1, 1)}, "low below high"),
        ({"bounds": 5}, "bounds"),
        ({"boundary": "periodic"}, "period"),
        ({"boundary": "wrap"}, "boundary"),
        ({"bandwidth": "botev"}, "'isj'"),
        ({"kernel": "epa"}, "kernel"),
        ({"method": "box", "kernel": "uniform"}, "Gaussian"),
        ({"weights": [1, 2]}, "272 rows"),
    ],
)
def test_bad_arguments_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        gs.kde(FAITHFUL, **options)


def test_data_as_people_hold_it(rng):
    import pandas as pd

    points = rng.integers(0, 100, (9000, 2))
    expected = gs.kde(points.astype(float), 4, bounds=(0, 99)).values
    masked = np.ma.masked_invalid(np.r_[points, [[np.nan, 5]]])
    for form in (
        points.tolist(),
        pd.DataFrame(points),
        points.astype(">i2"),
        points.astype(np.float16),
        masked,
    ):
        assert_near_peak(gs.kde(form, 4, bounds=(0, 99)).values, expected, 1e-6)
    for weight in (1e-320, 1e308, True):
        assert_near_peak(
            gs.kde(points, 4, weights=np.full(9000, weight), bounds=(0, 99)).values, expected, 1e-9
        )


@pytest.mark.parametrize("weighted", [False, True])
def test_memory_does_not_grow_with_the_points(rng, weighted):
    points = rng.standard_normal((2, 2_000_000), np.float32).T
    weights = points[:, 0] ** 2 if weighted else None
    gs.kde(points[:9000], shape=64, weights=weights[:9000] if weighted else None)
    tracemalloc.start()
    gs.kde(points, 0.3, shape=64, weights=weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < points.nbytes / 3


@pytest.mark.parametrize("shape", [(300_001,), (601, 601), (81, 81, 81)])
@pytest.mark.parametrize(("spread", "shift"), [(0, 0), (0, 0.5), (2, 0), (7, 0)])
def test_points_at_few_places_are_within_a_fifth_of_a_percent(rng, shape, spread, shift):
    points = rng.normal(40, spread, (20_000, len(shape))).round() + shift
    density = gs.kde(points, 4, shape=shape, bounds=(0, shape[0] - 1))
    line = density.values[(slice(30, 50),) + (40,) * (len(shape) - 1)]
    queries = np.c_[np.arange(30, 50), np.full((20, len(shape) - 1), 40)]
    assert_near_peak(line, oracle.exact(queries, points, 4), 2e-3)


@pytest.mark.parametrize("far", [0, 12, 1e4])
@pytest.mark.parametrize("bandwidth", [0.02, 0.3, 50])
def test_a_given_bandwidth_on_a_large_sample(rng, far, bandwidth):
    points = np.r_[rng.normal(size=250_000), far]
    density = gs.kde(points, bandwidth, shape=2000)
    assert density.mass_outside == pytest.approx((far > 100) / 250_000, abs=1e-8 if bandwidth < 1 else 1e-4)
    assert_near_peak(density.values[::199], oracle.exact(density.axes[0][::199], points, bandwidth), 1e-4)
