import pickle

import numpy as np
import pytest
from scipy import optimize, special, stats

import gpushift as gs
from tests.backends import ONE_PER_PATH, on
from tests.density import oracle
from tests.density.oracle import FAITHFUL, R, assert_near_peak


def test_log_values_are_right_on_the_grid_and_far_from_it(backend, rng):
    points = rng.normal(size=(1500, 2))
    density = gs.kde(backend.array(points), 0.5, bounds=(-3, 5), shape=65)
    queries = np.r_[rng.uniform(-4, 6, (40, 2)), [[5, 5], [-3, -3], [300, -200]]]
    squared = np.sum((queries[:, None] - points) ** 2, axis=2) / 0.25
    expected = special.logsumexp(-squared / 2, axis=1) - np.log(1500 * 2 * np.pi * 0.25)
    np.testing.assert_allclose(backend.host(density.log(backend.array(queries))), expected, atol=0.02)


def test_queries_keep_their_shape():
    plane, line = gs.kde(FAITHFUL), gs.kde(FAITHFUL[:, 0])
    assert [plane(np.ones(shape)).shape for shape in (2, (0, 2), (4, 3, 2))] == [(), (0,), (4, 3)]
    assert [line(np.ones(shape)).shape for shape in ((), 1, (5, 1), (4, 3))] == [(), (1,), (5,), (4, 3)]
    with pytest.raises(ValueError, match=r"\(\.\.\., 2\)"):
        plane([1, 2, 3])


def test_modes_match_those_of_ks():
    reference = R["faithful_kms"]
    modes = gs.kde(FAITHFUL, reference["H"]).modes(min_height=0)
    np.testing.assert_allclose(
        modes / FAITHFUL.std(axis=0), reference["modes"] / FAITHFUL.std(axis=0), atol=2e-4
    )


@on(*ONE_PER_PATH)
def test_modes_are_finer_than_the_grid(backend, rng):
    points = np.r_[rng.normal(0, 0.4, (800, 2)), rng.normal(3, 0.4, (400, 2))]
    modes = backend.host(gs.kde(backend.array(points), 0.5, shape=40).modes())
    peaks = [
        optimize.minimize(lambda x: -np.log(oracle.exact(x, points, 0.5)[0]), start).x
        for start in ([0, 0], [3, 3])
    ]
    np.testing.assert_allclose(modes, peaks, atol=4e-3)


@pytest.mark.parametrize(
    "options", [{}, {"kernel": "biweight"}, {"method": "box"}, {"bandwidth": [[0.04, 0.035], [0.035, 0.04]]}]
)
def test_a_sparse_grid_has_no_false_modes(options):
    centres = np.array([[0.0, 0.0], [7.1, 3.3], [2.2, 9.4]])
    points = np.repeat(centres, [3000, 2000, 1000], axis=0)
    modes = gs.kde(points, **{"bandwidth": 0.3, "shape": 300, **options}).modes()
    np.testing.assert_allclose(modes, centres, atol=0.015)


def test_a_tilted_ridge_and_a_plateau_have_one_mode(rng):
    along = stats.norm.ppf(np.linspace(0.02, 0.98, 3000))
    assert gs.kde(np.c_[along, 0.37 * along], 0.1).modes().shape == (1, 2)
    assert gs.kde(np.linspace(0, 10, 5000), 0.2).modes().shape == (1, 1)


def test_modes_and_mass_on_a_grid_that_is_too_coarse(rng):
    with pytest.warns(UserWarning, match="too coarse"):
        few = gs.kde([0, 0.001, 0.001, 7], 1e-4, shape=20)
    np.testing.assert_allclose(np.sort(few.modes(), axis=0), [[0], [0.001], [7]], atol=1e-6)
    with pytest.warns(UserWarning, match="too coarse"):
        many = gs.kde(rng.normal(size=50_000), 1e-6, shape=20)
    assert abs(many.modes()[0, 0]) < np.diff(many.axes[0])[0]
    assert few.mass_outside + many.mass_outside < 1e-9


@pytest.mark.parametrize("count", [100, 5000])
def test_a_slope_cut_by_the_bounds_is_no_mode(rng, count):
    points = np.r_[rng.normal(0, 0.3, (count, 2)), rng.normal([5, 0], 0.3, (count, 2))]
    np.testing.assert_allclose(gs.kde(points, 0.6, bounds=[(-2, 4.5), (-2, 2)]).modes(), [[0, 0]], atol=0.1)
    assert gs.kde(points, 0.6, bounds=(90, 99)).modes().shape == (0, 2)


@pytest.mark.filterwarnings("ignore:the grid is too coarse")
def test_modes_are_climbed_from_nodes_that_no_kernel_reaches(rng):
    points = rng.standard_t(2, (100, 3))
    density = gs.kde(points, 0.5, kernel="triweight", shape=20, bounds=(-8, 8))
    modes = density.modes(0)
    assert np.isfinite(density.log(modes)).all()
    assert density.log(modes[0]) >= density.log(points).max() - 1e-9


def test_modes_on_boundaries_and_across_the_seam(rng):
    angles = np.degrees(rng.vonmises(0, 8, 3000))
    (mode,) = gs.kde(np.r_[angles, -angles], 15, bounds=(0, 360), boundary="periodic").modes()
    assert min(mode[0], 360 - mode[0]) < 0.05
    density = gs.kde(rng.exponential(size=3000), 0.3, bounds=(0, None), boundary="reflect")
    np.testing.assert_allclose(density.modes(min_height=0.05), [[0]], atol=2e-3)


@on("numpy", "strict")
@pytest.mark.parametrize(("kernel", "bandwidth"), [("gaussian", 1.0), ("biweight", 3.0), ("cosine", 3.0)])
def test_modes_in_many_dimensions(backend, rng, kernel, bandwidth):
    blobs = rng.normal(0, 0.2, (60, 6)), rng.normal(4, 0.2, (30, 6))
    modes = gs.kde(backend.array(np.vstack(blobs)), bandwidth, kernel=kernel).modes()
    np.testing.assert_allclose(backend.host(modes), [blob.mean(axis=0) for blob in blobs], atol=0.02)


@pytest.mark.parametrize(
    ("dimensions", "bounds", "tolerance"),
    [(1, None, 0.01), (2, None, 0.02), (2, (0, 1), 0.1), (4, None, 0.1)],
)
def test_levels_of_a_normal(dimensions, bounds, tolerance):
    shares = np.array([0.95, 0.2, 0.5])
    expected = np.exp(-stats.chi2.ppf(shares, dimensions) / 2) / (2 * np.pi) ** (dimensions / 2)
    density = gs.kde(np.zeros((1, dimensions)), 1.0, bounds=bounds)
    np.testing.assert_allclose(density.levels(shares), expected, rtol=tolerance)
    with pytest.raises(ValueError, match="between 0 and 1"):
        density.levels([50, 95])


def test_contours_of_a_normal_are_ellipses():
    ((line,),) = gs.kde([[1, 10]], [1, 3]).contours([0.9])
    np.testing.assert_allclose(
        np.sum(((line - [1, 10]) / [1, 3]) ** 2, axis=1), stats.chi2.ppf(0.9, 2), rtol=0.02
    )


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "cosine", "exponential"])
def test_marginals_integrate_the_other_axes_beyond_the_bounds(rng, kernel):
    points, matrix = rng.normal(size=(20, 2)), [[1, 0.4], [0.4, 0.6]]
    marginal = gs.kde(points, matrix, kernel=kernel, shape=20, bounds=(-1, 1)).marginal(1)
    across = np.linspace(-25, 25, 2501)
    expected = np.trapezoid(
        oracle.on_grid([across, marginal.axes[0]], points, matrix, kernel=kernel), across, axis=0
    )
    assert_near_peak(marginal.values, expected, 5e-4)
    assert np.diff(marginal.cdf([-1, 1]))[0] == pytest.approx(
        np.trapezoid(expected, marginal.axes[0]), abs=2e-3
    )


def test_marginals_of_many_dimensions(backend, rng):
    points, widths = rng.normal(size=(1200, 5)), np.linspace(0.5, 1, 5)
    marginal = gs.kde(backend.array(points), widths).marginal([3, 0]).marginal(0)
    assert_near_peak(
        backend.host(marginal.values),
        oracle.exact(backend.host(marginal.axes[0]), points[:, 3], widths[3]),
        1e-3,
    )


@on(*ONE_PER_PATH)
@pytest.mark.parametrize("count", [30, 3000])
def test_cdf(backend, rng, count):
    points, weights, at = rng.normal(size=count), rng.random(count), np.linspace(-6, 6, 49)
    found = gs.kde(backend.array(points), 0.3, weights=weights, bounds=(-1, 2)).cdf(at)
    expected = np.average(stats.norm.cdf(at[:, None], points, 0.3), axis=1, weights=weights)
    np.testing.assert_allclose(backend.host(found), expected, atol=1e-5)


@pytest.mark.parametrize("kernel", oracle.PROFILES)
@pytest.mark.parametrize("options", [{"adaptive": True}, {"bounds": (0, 4), "boundary": "reflect"}])
def test_samples_follow_the_cdf(kernel, options):
    density = gs.kde([0.2, 0.5, 3.0], 0.8, weights=[1, 2, 4], kernel=kernel, **options)
    assert stats.kstest(density.sample(4000, 0), density.cdf).pvalue > 1e-3


def test_samples_have_the_kernels_covariance_and_repeat(backend):
    matrix = np.array([[4, -1.5], [-1.5, 1]])
    density = gs.kde(
        backend.array([[1.0, 2.0], [50, 50]]),
        matrix,
        weights=[1, 0],
        kernel="epanechnikov",
        shape=60,
        method="fft",
    )
    drawn = backend.host(density.sample(20_000, seed=0))
    np.testing.assert_allclose(np.cov(drawn.T), matrix / 6, rtol=0.04)
    np.testing.assert_array_equal(drawn, backend.host(density.sample(20_000, seed=0)))
    assert not np.array_equal(*(backend.host(density.sample(5)) for _ in range(2)))


@pytest.mark.parametrize("options", [{}, {"kernel": "biweight", "bounds": (0, 3), "boundary": "periodic"}])
def test_a_density_can_be_pickled(options):
    density = gs.kde(FAITHFUL, **options)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(density))(FAITHFUL), density(FAITHFUL))


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_plots_show_the_modes_and_keep_labels_as_text(rng, dimensions):
    from matplotlib.figure import Figure

    figure, names = Figure(), ["$ per $\\unit", "y", "z"][:dimensions]
    density = gs.kde(rng.normal([1, 20, 5][:dimensions], 1, (300, dimensions)), 1.0)
    ax = np.ravel(density.plot(figure, labels=names))[3 if dimensions == 3 else 0]
    figure.draw_without_rendering()
    assert ax.get_xlabel() == names[0]
    np.testing.assert_allclose(ax.lines[-1].get_xydata()[0, :dimensions], density.modes()[0, :2], atol=0.1)


@pytest.mark.parametrize("law", ["standard_normal", "standard_cauchy"])
@pytest.mark.parametrize("dimensions", [1, 2])
def test_chance_bumps_in_the_tails_are_no_modes(rng, law, dimensions):
    density = gs.kde(
        getattr(rng, law)(size=(20_000, dimensions)), 0.3 if "cauchy" in law else 0.1 * dimensions
    )
    assert (abs(density.modes()) < 0.5).all()
    assert abs(density.modes(min_height=0)).max() > 3


def test_a_small_cluster_is_a_mode_and_a_lone_point_is_not(rng):
    points = np.r_[rng.normal(size=(50_000, 2)), rng.normal([8, 0], 0.1, (12, 2)), [[0, 8]]]
    density = gs.kde(points, 0.3)
    np.testing.assert_allclose(density.modes(), [[0, 0], [8, 0]], atol=0.15)
    assert np.linalg.norm(density.modes(0) - [0, 8], axis=1).min() < 0.01
    assert len(gs.kde([0, 5, 10], 0.5, weights=[1, 0.05, 0.01]).modes()) == 3


def test_a_maximum_that_tops_no_node_is_found():
    line = np.linspace(-1, 7, 8001)
    for gap in np.linspace(2.6, 2.72, 7):
        points = [0, gap, gap, 6]
        heights = oracle.exact(line, points, 1.0)
        tops = line[1:-1][(heights[1:-1] > heights[:-2]) & (heights[1:-1] > heights[2:])]
        modes = gs.kde(points, 1.0, bounds=(-1, 7), shape=11).modes()
        np.testing.assert_allclose(np.sort(modes[:, 0]), tops, atol=5e-3)


def test_points_that_beat_against_the_lattice_make_no_modes():
    assert len(gs.kde(np.indices((60, 60)).reshape(2, -1).T).modes(0)) == 1


@pytest.mark.parametrize("dimensions", [1, 2])
def test_the_key_leaves_room_for_a_title(dimensions):
    from matplotlib.figure import Figure

    ax = gs.kde(FAITHFUL[:, :dimensions]).plot(Figure())
    title = ax.set_title("Eruptions of Old Faithful")
    ax.figure.draw_without_rendering()
    assert not ax.get_legend().get_window_extent().overlaps(title.get_window_extent())


def test_a_plot_crops_long_tails_but_not_given_bounds(rng):
    from matplotlib.figure import Figure

    points = rng.standard_cauchy(5000)
    assert 25 < np.ptp(gs.kde(points).plot(Figure()).get_xlim()) < 100
    assert gs.kde(points, bounds=(-300, 200)).plot(Figure()).get_xlim() == (-300, 200)


def test_a_maps_legend_finds_the_empty_corner_without_tracing_each_cell(rng, monkeypatch):
    from matplotlib.figure import Figure

    monkeypatch.setattr("matplotlib.collections.QuadMesh.get_paths", lambda _: pytest.fail("slow"))
    points = rng.normal(size=(900, 2)) + np.repeat([[0, 20], [20, 20], [20, 0]], 300, axis=0)
    ax = gs.kde(points).plot(figure := Figure(layout="constrained"))
    figure.draw_without_rendering()
    assert (ax.transAxes.inverted().transform(ax.get_legend().get_window_extent()) < 0.5).all()
