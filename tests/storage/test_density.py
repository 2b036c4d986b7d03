"""Densities, batches and accumulators in files and pickles. gpushift 0.1.0 wrote the pickles in data/."""

import copy
import pickle

import dask.array as da
import numpy as np
import pytest
import torch

import gpushift as gs
from tests.storage.round_trips import (
    DATA,
    assert_loads_on,
    assert_round_trips,
    assert_same,
    load_answers,
    make_blobs,
    on_host,
)

POINTS, WEIGHTS = make_blobs(60), np.arange(60) % 7


def ask_density(density):
    queries, line = make_blobs(5, density.ndim, seed=1), density.marginal(-1)
    answers = {
        "bandwidth": density.bandwidth,
        "at": density(queries),
        "far": density.log(3 * queries),
        "sample": density.sample(4, 0),
        "levels": density.levels([0.5]),
        "mass_outside": density.mass_outside,
        "modes": density.modes(),
        "marginal": line.values[::9],
        "cdf": line.cdf([-30.0, 0, 4]),
    }
    if density.ndim <= 3:
        answers |= {"values": density.values[::9, ...], "axis": density.axes[0][::9]}
    return answers if density.factors is None else answers | {"factors": density.factors}


def ask_accumulator(accumulator):
    more = copy.copy(accumulator).add(make_blobs(9, accumulator.counts.ndim, seed=2) * 3)
    return ask_density((accumulator + more).density(transform=None)) | {
        "count": more.count,
        "counts": more.counts[::9, ...],
    }


def ask_batch(batch):
    answers = {"values": batch.values, "axis": batch.axes[1], "widths": batch.bandwidth, "mode": batch.mode()}
    return answers | {"last": batch[-1].values, "sample": batch[-1].sample(3, 0)}


@pytest.mark.parametrize(
    ("points", "options"),
    [
        (POINTS, {}),
        (np.exp(POINTS / 4), {"bounds": (0, 9), "shape": 150}),
        (POINTS[:, :1] * [1, 3] + make_blobs(60, seed=3) % 0.1, {}),
        (POINTS[:, 0].astype(np.float32), {"weights": WEIGHTS * 1e-200}),
        (POINTS, {"bandwidth": [[4, 1], [1, 5]], "kernel": "biweight", "shape": 60}),
        (POINTS, {"bandwidth": 1.5, "adaptive": True, "weights": WEIGHTS, "shape": 90}),
        (POINTS, {"bandwidth": 1.0, "bounds": (-3, 5), "boundary": ["periodic", "reflect"], "shape": 40}),
        (make_blobs(40, 4), {"bandwidth": 2.0}),
        (make_blobs(140_000), {"bandwidth": 0.8, "bounds": (-9, 3), "shape": 60, "method": "box"}),
    ],
)
def test_a_density_and_its_marginals(points, options, tmp_path):
    density = gs.kde(points, **options)
    assert_round_trips(density, ask_density, tmp_path)
    assert_round_trips(density.marginal([*range(density.ndim)][:-3:-1]).marginal(0), ask_density, tmp_path)


def test_a_coarse_grid_warns_only_once():
    with pytest.warns(UserWarning, match="too coarse"):
        density = gs.kde(POINTS, 0.01, shape=8)
    np.testing.assert_array_equal(copy.copy(density).values, density.values)


@pytest.mark.parametrize("boundary", [None, "periodic"])
def test_an_accumulator_carries_on(boundary, tmp_path):
    accumulator = gs.DensityAccumulator([(-9, 4)] * 2, 40, boundary=boundary)
    gs.save(accumulator, tmp_path / "empty.npz")
    accumulator.add(POINTS, WEIGHTS)
    assert_round_trips(accumulator, ask_accumulator, tmp_path)
    assert_same(
        ask_accumulator(gs.load(tmp_path / "empty.npz").add(POINTS, WEIGHTS)), ask_accumulator(accumulator)
    )
    assert accumulator.count == 60


@pytest.mark.parametrize(
    "options", [{}, {"bandwidth": 3.0, "kernel": "biweight", "boundary": ("reflect", None)}]
)
def test_a_batch(options, tmp_path):
    batch = gs.kde_batch(POINTS.reshape(2, 30, 2), weights=WEIGHTS.reshape(2, 30), shape=30, **options)
    assert_round_trips(batch, ask_batch, tmp_path)


def test_results_load_on_any_device(backend, tmp_path):
    accumulator = gs.DensityAccumulator([(-9, 4)], 60).add(POINTS[:, 0])
    assert_loads_on(backend, gs.kde(POINTS[:, 0], 1.0, weights=WEIGHTS, shape=60), ask_density, tmp_path)
    assert_loads_on(backend, accumulator, ask_accumulator, tmp_path)
    assert_loads_on(backend, gs.kde_batch(POINTS.reshape(2, 30, 2), shape=16), ask_batch, tmp_path)


def test_a_pickle_keeps_the_library_and_drops_gradients():
    points, width = (
        torch.tensor(POINTS, dtype=torch.float32, requires_grad=True),
        torch.ones((), requires_grad=True),
    )
    density = gs.kde(points, width)
    again = pickle.loads(pickle.dumps(density))
    assert (again.values.dtype, again.values.requires_grad) == (torch.float32, False)
    torch.testing.assert_close(again.log(POINTS), density.log(POINTS).detach())


@pytest.mark.parametrize(("count", "options"), [(140_000, {}), (17_000, {"method": "exact"})])
def test_a_density_of_a_dask_array_stores_what_one_in_memory_keeps(count, options, tmp_path):
    points, options = make_blobs(count), {"bandwidth": 1.5, "bounds": (-9, 3), "shape": 30, **options}
    gs.save(gs.kde(da.from_array(points, (count // 3, 2)), **options), tmp_path / "lazy.npz")
    assert_same(ask_density(gs.load(tmp_path / "lazy.npz")), ask_density(gs.kde(points, **options)))


def test_a_dask_array_that_cannot_be_stored_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("gpushift.distributed.source.MAX_GATHERED_NUMBERS", 100)
    density = gs.kde(da.from_array(make_blobs(17_000, 4), (9_000, 4)), 1.0)
    with pytest.raises(ValueError, match="storing this density needs all 17,000 points"):
        gs.save(density, tmp_path / "lazy.npz")


@pytest.mark.parametrize(
    ("name", "ask"),
    [
        ("accumulator", ask_accumulator),
        ("accumulator_periodic_tensor", ask_accumulator),
        ("density_adaptive", ask_density),
        ("density_reflected_marginal", ask_density),
        ("density_binned_marginal", ask_density),
    ],
)
def test_version_0(name, ask):
    found, expected = on_host(ask(gs.load(DATA / f"{name}.pickle"))), load_answers("density", name)
    # Fewer maxima now pass for modes, and the selector's sums round differently.
    modes, maxima = found.pop("modes"), expected.pop("modes")
    assert len(modes)
    assert abs(modes[:, None] - maxima).max(axis=2).min(axis=1).max() < 1e-3
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, 1e-4, 1e-7, err_msg=key, strict=True)
