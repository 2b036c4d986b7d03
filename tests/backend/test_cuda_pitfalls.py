"""Public calls at the places where CuPy and CUDA tensors behave unlike NumPy."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpushift as gs
from gpushift.backend import launcher
from gpushift.backend.arrays import namespace, to_host, widen
from gpushift.backend.libraries import library
from gpushift.ops.mean_shift import portable as shift
from tests.backends import CUDA, on
from tests.emulator import memory
from tests.emulator.driver import Driver

BLOBS = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0, 0], [9, 3]], [180, 120], axis=0)
IMAGE = np.random.default_rng(0).integers(0, 256, (24, 32, 3), dtype=np.uint8)


@on(*CUDA)
@pytest.mark.parametrize(("offset", "min_height"), [(1.7e9, 0.05), (0, 1)])
def test_modal_regression_keeps_float64(backend, offset, min_height):
    x = np.linspace(0, 10, 200)
    y, at = np.where(np.arange(200) % 3, x, -x) + offset, np.arange(1.0, 9)
    found = gs.modal_regression(*map(backend.array, (x, y, at)), 0.4, min_height=min_height)
    expected = gs.modal_regression(x, y, at, 0.4, min_height=min_height)
    assert_allclose(backend.host(found) - offset, expected - offset, atol=1e-3)


@on(*CUDA)
@pytest.mark.parametrize(("offset", "dtype"), [(1.7e9, "float64"), (5e6, "float32")])
def test_large_offsets_change_nothing(backend, offset, dtype):
    host = (BLOBS * 4 + offset).astype(dtype)
    points = backend.array(host)
    assert_array_equal(backend.host(gs.mean_shift(points, 12).labels), gs.mean_shift(host, 12).labels)
    assert_array_equal(backend.host(gs.MeanShift(bandwidth=12).fit(points).labels_), np.arange(300) >= 180)
    assert_allclose(
        backend.host(gs.kde(points, 4, shape=40).values), gs.kde(host, 4, shape=40).values, atol=1e-9
    )


@on(*CUDA)
def test_ridges_solve_few_matrices_at_a_time(backend, rng, monkeypatch):
    assert shift.MAX_EIGH_BATCH <= memory.MAX_EIGH_BATCH
    monkeypatch.setattr(shift, "MAX_EIGH_BATCH", 16)
    monkeypatch.setattr(memory, "MAX_EIGH_BATCH", 16)
    host = rng.normal(size=(40, 3)) * [3, 0.2, 0.2]
    assert_allclose(backend.host(gs.ridges(backend.array(host), 1.5)), gs.ridges(host, 1.5), atol=1e-4)


@on(CUDA[0])
def test_widening_keeps_denormals(backend):
    host = np.float32([1e-45, -3e-41, 1.1e-38, 1.2e-38, -0.0, 7, np.inf, np.nan])
    array = backend.array(host)
    assert not backend.host(array.astype(np.float64))[:3].any()
    assert_array_equal(backend.host(widen(array)), host.astype(float), strict=True)


@on(CUDA[0])
@pytest.mark.parametrize("largest", [1e-39, 3e-38])
def test_denormal_weights_count(backend, rng, largest):
    weights = (rng.random(300) * largest).astype(np.float32)
    calls = [
        lambda x, w: gs.kde(x, 1, weights=w, shape=30).values,
        lambda x, w: gs.kde_batch(x[None], 1, weights=w[None], shape=30).values,
        lambda x, w: gs.mean_shift(x, 3, weights=w).centers,
        lambda x, w: gs.MeanShift(bandwidth=3).fit(x, sample_weight=w).cluster_centers_,
        lambda x, w: gs.mean_shift_steps(x, 2, 1, weights=w),
    ]
    for call in calls:
        found = call(backend.array(BLOBS), backend.array(weights))
        assert_allclose(backend.host(found), call(BLOBS, weights.astype(float) / largest), atol=1e-5)


@contextmanager
def deterministic():
    import torch

    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@on(CUDA[1])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: gs.mean_shift_steps(x, 2, 2, weights=w),
        lambda x, w: gs.kde_batch(x[None], weights=w[None], shape=30).values,
        lambda x, w: gs.kde(x, 1, weights=w, shape=30).sample(9, seed=1),
        lambda x, w: gs.MeanShift().fit(x, sample_weight=w).cluster_centers_,
    ],
)
def test_deterministic_mode(backend, rng, call):
    weights = rng.random(300)
    with deterministic():
        found = call(backend.array(BLOBS), backend.array(weights))
    assert_allclose(backend.host(found), call(BLOBS, weights), atol=1e-5)


@on("torch-portable", CUDA[1])
def test_a_matrix_bandwidth_keeps_its_digits_under_autocast(backend):
    import torch

    points, matrix = backend.array(BLOBS, np.float32), [[2.0, 0.7], [0.7, 1.0]]
    expected = backend.host(gs.mean_shift_steps(points, matrix, 2))
    with torch.autocast(points.device.type, torch.bfloat16):
        assert_allclose(backend.host(gs.mean_shift_steps(points, matrix, 2)), expected, atol=1e-4)


@on(CUDA[0])
def test_cupys_tf32_is_noticed(backend, monkeypatch):
    for setting in "01":
        monkeypatch.setenv("CUPY_TF32", setting)
        assert library(backend.sample).has_low_precision_matmul(backend.sample) == (setting == "1")


@on(CUDA[1])
def test_unsigned_weights_with_a_mask(backend, rng):
    weights, mask = rng.integers(1, 9, 300).astype(np.uint16), rng.random(300) < 0.9
    found = gs.mean_shift(backend.array(BLOBS), 3, weights=backend.array(weights), mask=backend.array(mask))
    assert_array_equal(backend.host(found.labels), gs.mean_shift(BLOBS, 3, weights=weights, mask=mask).labels)


@on(CUDA[0])
def test_a_far_point_wraps_to_its_place(backend):
    host, settings = np.array([1e18, -1e18, 20.0]), {"bounds": (0, 360), "boundary": "periodic", "shape": 90}
    found = gs.kde(backend.array(host), 20, **settings).values
    assert_allclose(backend.host(found), gs.kde(host % 360, 20, **settings).values, atol=1e-9)


# Each takes the main array and a small argument, with that argument's value.
SMALL_ARGUMENTS = {
    "sigma": (IMAGE, gs.blur, [1.0, 2.0]),
    "radius": (IMAGE, gs.box_blur, [1, 2]),
    "size": (IMAGE[..., 0], gs.ranklets, [8]),
    "spatial_radius": (IMAGE, lambda x, r: gs.mean_shift_filter(x, r, 40), [2, 3]),
    "colour bounds": (IMAGE, lambda x, b: gs.back_project(x, x[:9], bounds=b), [0, 200]),
    "boxes": (IMAGE[..., 0], gs.shift_boxes, [[4, 4, 9, 9]]),
    "bandwidth": (BLOBS, lambda x, h: gs.kde(x, h, shape=30).values, [1.0, 2.0]),
    "matrix": (BLOBS, lambda x, h: gs.mean_shift(x, h).centers, [[9.0, 1.0], [1.0, 8.0]]),
    "shape": (BLOBS, lambda x, n: gs.kde(x, 1, shape=n).values, [30, 32]),
    "bounds": (BLOBS, lambda x, b: gs.kde(x, 1, shape=30, bounds=b).values, [[-1, 9], [0, 5]]),
    "n_queries": (BLOBS, lambda x, q: gs.kde(x, 1, shape=30)(q), [[0.5, 1.0]]),
    "seeds": (BLOBS, lambda x, s: gs.MeanShift(bandwidth=3, seeds=s).fit(x).cluster_centers_, [[0.5, 1.0]]),
}


@on(*CUDA)
@pytest.mark.parametrize(("main", "call", "value"), SMALL_ARGUMENTS.values(), ids=SMALL_ARGUMENTS)
def test_small_arguments_may_live_on_the_card(backend, main, call, value):
    def scalars(array):
        return [scalars(part) for part in array] if array.ndim else array

    expected, whole = call(main, value), backend.array(value)
    for argument in whole, scalars(whole):
        assert_allclose(backend.host(call(backend.array(main), argument)), expected, atol=1e-6)


@on(CUDA[0])
def test_a_ragged_list_of_arrays_on_the_card_is_named(backend):
    with pytest.raises(TypeError, match="points must be a rectangular"):
        gs.kde([backend.array([1.0, 2.0]), backend.array([1.0])], 1)


@on(CUDA[0])
@pytest.mark.parametrize("host", [np.zeros(0), np.zeros((2, 3)), np.eye(3)[:, ::2], np.full(3, np.nan)])
def test_cupys_whole_array_tests_match_numpys(backend, host):
    xp, array = namespace(backend.sample), backend.array(host)
    for name in ("any", "all", "count_nonzero"):
        assert to_host(getattr(xp, name)(array)) == getattr(np, name)(host)


@on("emulated-cupy")
def test_a_card_without_headers_is_passed_over(backend, monkeypatch):
    assert type(gs.to_device(BLOBS, "auto")) is type(backend.sample)
    monkeypatch.setattr(launcher, "load_cupy", lambda: Driver(reverse=False, has_headers=False))
    assert gs.to_device(BLOBS, "auto") is BLOBS
    assert "headers" in gs.info()["gpu_problem"]
    with pytest.raises(RuntimeError, match="cuda12"):
        gs.to_device(BLOBS, "cuda")


def test_only_the_backend_fixture_captures_graphs():
    """A capture without a memory pool of its own replays into freed memory."""
    tests = Path(__file__).parents[1]
    capturing = [path.name for path in tests.rglob("*.py") if "begin_" + "capture" in path.read_text()]
    assert capturing == ["backends.py"]
