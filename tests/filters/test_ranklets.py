import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal
from scipy.stats import rankdata

import gpushift as gs
from gpushift.backend import launcher
from gpushift.ops.borders import MODES
from gpushift.ops.ranklets import cpu, cuda, portable
from tests import backends
from tests.backends import CUDA, ONE_PER_PATH, on
from tests.emulator.memory import Traffic

PADDING = dict(zip(MODES, ("symmetric", "reflect", "edge", "wrap", "constant"), strict=True))
VIEWS = [lambda image: image, lambda image: image.T, lambda image: image[::2, ::3], lambda image: image[:1]]


def oracle(plane, size, mode="reflect"):
    """Rank every window, and scale the treatment's rank sum."""
    half = size // 2
    padded = np.pad(plane, (half, half - 1), PADDING[mode])
    levels = np.unique(padded, return_inverse=True)[1].reshape(padded.shape)  # Exact for 64-bit integers.
    levels = np.where(padded != padded, np.nan, levels)
    ranks = rankdata(sliding_window_view(levels, (size, size)).reshape(*plane.shape, -1), axis=-1)
    top, left = np.indices((size, size)).reshape(2, -1) < half
    count = size**2 // 2
    wins = np.stack([ranks[..., part].sum(-1) for part in (left, top, left == top)]) - count * (count + 1) / 2
    return (2 * wins - count**2).astype(np.float32) / np.float32(count**2)


def run(backend, image, size, **options):
    result = backend.host(gs.ranklets(backend.array(image), size, **options))
    assert result.dtype == np.float32
    return result


def noise(rng, shape, dtype):
    """Many ties, among values that include the type's extremes and their neighbours."""
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if np.dtype(dtype).kind == "f":
        limits = np.finfo(dtype)
        values = np.array([0, limits.smallest_subnormal, 1, 1 + limits.eps, limits.max, np.inf], dtype)
        return rng.choice(np.concatenate([values, -values, rng.normal(size=20).astype(dtype)]), shape)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([low, low + 1, 0, 1, high // 2, high // 2 + 1, high - 1, high], dtype)
    return rng.choice(np.concatenate([values, rng.integers(low, high, 40, dtype)]), shape)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("size", [4, 8, 30])
def test_equals_ranking_each_window(backend, rng, size, dtype):
    image = noise(rng, (11, 37), dtype)
    assert_array_equal(run(backend, image, size), oracle(image, size))


@on(*ONE_PER_PATH)
@pytest.mark.parametrize("size", [2, 16, 64])
def test_other_sizes(backend, rng, size):
    image = rng.integers(0, 256, (9, 19), np.uint8)
    assert_array_equal(run(backend, image, size), oracle(image, size))


@on(*ONE_PER_PATH)
@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float64"]
)
def test_every_type_is_exact_at_its_extremes(backend, rng, dtype):
    image = noise(rng, (5, 9), dtype)
    # Each pair of a type and a small size is a kernel to compile, so one type of each kind takes one.
    for size in (4, 30) if dtype in ("int16", "uint64") else (30,):
        assert_array_equal(run(backend, image, size, mode="constant"), oracle(image, size, "constant"))


@pytest.mark.parametrize("name", ONE_PER_PATH)
@given(
    shape=st.tuples(st.integers(1, 12), st.integers(1, 40)),
    size=st.sampled_from([4, 8, 18, 28, 40]),
    dtype=st.sampled_from(["uint8", "float32"]),
    view=st.sampled_from(VIEWS),
    mode=st.sampled_from(MODES),
    seed=st.integers(0, 99),
)
def test_any_shape_and_border(name, shape, size, dtype, view, mode, seed):
    image = noise(np.random.default_rng(seed), shape, dtype)
    with backends.use(name) as backend:
        result = backend.host(gs.ranklets(view(backend.array(image)), size, mode=mode))
    assert_array_equal(result, oracle(view(image), size, mode))


@on(*ONE_PER_PATH)
@pytest.mark.parametrize("size", [4, 30])
def test_increasing_maps_change_nothing_and_decreasing_ones_the_sign(backend, rng, size):
    image = rng.integers(0, 256, (8, 12), np.uint8)
    expected = run(backend, image, size)
    assert_array_equal(run(backend, np.float32(image / 255) ** 2.2 - 7e-3, size), expected)
    assert_array_equal(run(backend, 255 - image, size), -expected)


@on(*ONE_PER_PATH)
@pytest.mark.parametrize("size", [4, 30])
def test_flat_images_give_zero(backend, size):
    for image in np.full((3, 5), 255, np.uint8), np.full((3, 5), np.inf, np.float32):
        assert not run(backend, image, size).any()


@pytest.mark.parametrize(
    ("name", "dtype", "size"),
    [
        *(("numpy", "uint8", size) for size in (6, 22, 180, 182, 200, 512)),
        *(("numpy", "float32", size) for size in (22, 24, 34, 40, 200, 364)),
        *(("torch-portable", "float32", size) for size in (14, 16, 22)),
        *((CUDA[0], "uint8", size) for size in (16, 112, 114)),
    ],
)
def test_the_largest_sums_do_not_overflow(name, dtype, size):
    for orientation, edge in enumerate([[[9, 1]], [[9], [1]]]):
        image = np.array(edge, dtype).repeat(2, orientation)
        with backends.use(name) as backend:
            result = run(backend, image, size, mode="nearest")
        assert_array_equal(result, oracle(image, size, "nearest"))
        assert result[orientation, -1, -1] == 1


@on(CUDA[0])
def test_histograms_in_the_shared_memory_of_a_large_card(backend, rng, monkeypatch):
    if backend.driver:
        monkeypatch.setattr(launcher, "_limits", lambda cupy, card: launcher.Limits(227 * 1024, 1))
        monkeypatch.setitem(backend.driver.attributes, "MaxSharedMemoryPerBlockOptin", 227 * 1024)
        launcher._compile.cache_clear()
    for image, size in (noise(rng, (2, 390), "uint8"), 64), (np.uint8([[255, 0]]), 254):
        assert_array_equal(run(backend, image, size, mode="nearest"), oracle(image, size, "nearest"))


@on("numpy")
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_size_200(backend, rng, dtype):
    image = noise(rng, (5, 7), dtype)
    assert_array_equal(run(backend, image, 200), oracle(image, 200))


@pytest.mark.parametrize("mode", MODES)
def test_nan_reaches_just_the_windows_that_hold_it(backend, rng, mode):
    image = noise(rng, (14, 27), "float32")
    image[0, 1] = image[7:10, 12:14] = image[8, 11] = np.nan
    image[13, 26] = -np.nan
    assert_array_equal(run(backend, image, [4, 8], mode=mode), [oracle(image, size, mode) for size in (4, 8)])


@on(*ONE_PER_PATH)
def test_nan_does_not_linger_in_sliding_sums(backend, rng):
    image = noise(rng, (30, 4), "float32")
    image[2, 1] = np.nan
    assert_array_equal(run(backend, image, 18), oracle(image, 18))


def test_masked_values_count_as_nan(rng):
    image = np.ma.masked_less(rng.integers(0, 256, (20, 21, 2), np.uint8), 3)
    expected = [oracle(image[..., band].astype(float).filled(np.nan), 4) for band in range(2)]
    assert_array_equal(gs.ranklets(image, 4), np.stack(expected, -1))


@pytest.mark.parametrize(
    ("order", "options"),
    [
        ((0, 2, 3, 1), {}),
        ((0, 1, 2, 3), {}),
        ((0, 2, 1, 3), {"channel_axis": 2}),
        ((0, 1, 2, 3), {"channel_axis": None}),
    ],
)
def test_channels_batches_and_several_sizes(backend, rng, order, options):
    images = noise(rng, (2, 3, 5, 6), "uint8")
    expected = np.array([[[oracle(plane, size) for plane in image] for image in images] for size in (8, 4)])
    expected = np.moveaxis(expected, 3, 1).transpose(0, 1, *(axis + 2 for axis in order))
    assert_array_equal(run(backend, images.transpose(order), (8, 4), **options), expected)


@on(*ONE_PER_PATH)
@pytest.mark.parametrize(("dtype", "size"), [("uint8", 4), ("uint8", 32), ("float32", 18), ("float32", 40)])
def test_tiles_leave_no_seams(backend, rng, monkeypatch, dtype, size):
    monkeypatch.setattr(portable, "_TILE_SIDE", 50)
    monkeypatch.setattr(portable, "_VALUES_PER_CHUNK", 20_000)
    monkeypatch.setattr(cpu, "_plan_tiles", cpu._plan_tiles.__wrapped__)
    monkeypatch.setattr(cpu, "_should_transpose", lambda planes, size: False)
    for method in *cpu._METHODS, cpu.SingleRow:
        monkeypatch.setattr(method, "choose_tile_shape", staticmethod(lambda half: (9, 45)))
    monkeypatch.setattr(cuda, "_PADDED_PIXELS_PER_LAUNCH", 1)
    for shape in (2, 2, 110), (2, 70, 2), (11, 1, 50):
        images = noise(rng, shape, dtype)
        expected = np.stack([oracle(plane, size) for plane in images], 1)
        assert_array_equal(run(backend, images, size, channel_axis=None), expected)


@pytest.mark.parametrize(("dtype", "size"), [("uint8", 32), ("float32", 8), ("float32", 32)])
def test_threads_agree(rng, dtype, size):
    image = noise(rng, (301, 530), dtype)
    with gs.config(workers=1):
        expected = gs.ranklets(image, size)
    with gs.config(workers=3):
        assert_array_equal(gs.ranklets(image, size), expected)


def test_a_signal_is_one_row(backend, rng):
    signal = noise(rng, 20, "uint8")
    result = run(backend, signal, 8)
    assert_array_equal(result, oracle(signal[None], 8)[:, 0])
    assert result[0, 10] == gs.ranklet(signal[6:10], signal[10:14])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [8, 256])
def test_signals_columns_and_narrow_images(rng, mode, size):
    image = noise(rng, (70, 3) if size == 8 else (5, 1), "float32")
    for view in image, image[:, :1], image[:, :1].T:
        assert_array_equal(gs.ranklets(view, size, mode=mode), oracle(view, size, mode))
    signals = gs.ranklets(image.T, size, mode=mode, ndim=1, channel_axis=None)
    assert_array_equal(signals[:, -1], oracle(image.T[-1:], size, mode)[:, 0])


def test_keys_that_differ_in_their_last_bits_keep_their_order(rng):
    image = rng.choice([-1e300, 0.3, 0.7, np.inf], (150, 460))
    image.view(np.int64)[np.isfinite(image)] += rng.integers(-(2**18), 2**18, np.isfinite(image).sum())
    levels = np.unique(image, return_inverse=True)[1].reshape(image.shape)
    assert cpu._plan_tiles(*image.shape, 8, 4, "reflect").method is cpu.RankedRowPairs
    assert_array_equal(gs.ranklets(image, 8), gs.ranklets(levels.astype(np.float32), 8))


def test_empty_images(backend):
    assert run(backend, np.zeros((0, 5), np.uint8), 4).shape == (3, 0, 5)
    assert run(backend, np.zeros((0, 5, 5, 3), np.float32), [4]).shape == (1, 3, 0, 5, 5, 3)


def test_arrays_as_they_come(rng):
    image = noise(rng, (12, 14), "float32")
    image.flags.writeable = False
    for view in image, image.T, image[::-2, ::3], image.astype(">f4"), image.tolist():
        assert_array_equal(gs.ranklets(view, np.int64(4)), oracle(np.array(view, np.float32), 4))


@on(*backends.TORCH)
def test_bfloat16_and_tensors_that_ask_for_gradients(backend, rng):
    image = rng.integers(-99, 99, (6, 7)).astype(np.float32)
    tensor = backend.array(image).requires_grad_()
    for given_tensor in (tensor, tensor.bfloat16()) if backend.driver is None else (tensor,):
        result = gs.ranklets(given_tensor, 4)
        assert not result.requires_grad
        assert_array_equal(backend.host(result), oracle(image, 4))


@on(CUDA[0])
@pytest.mark.parametrize(
    ("dtype", "size", "launches"), [("uint8", 8, 1), ("uint8", 64, 1), ("float32", 18, 4)]
)
def test_kernels_never_wait_for_the_device(backend, rng, dtype, size, launches):
    host = noise(rng, (4, 6), dtype)
    image = backend.array(host)
    if backend.driver:
        before = Traffic.waits, Traffic.uploads
        result = gs.ranklets(image, size)
        assert (Traffic.waits, Traffic.uploads) == before
        assert len(backend.driver.launches) == launches
    else:
        gs.ranklets(image, size)
        result, replay = backend.capture(lambda: gs.ranklets(image, size))
        replay()
    assert_array_equal(backend.host(result), oracle(host, size))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((8, 8), {"size": 5}, "must be even.*4 or 6"),
        ((8, 8), {"size": 0}, "at least 2"),
        ((8, 8), {"size": [4, 10**6]}, "at most 512"),
        ((8, 8), {"size": 4.5}, "whole number"),
        ((8, 8), {"size": "4"}, "finite number"),
        ((8, 8), {"size": []}, "at least one"),
        ((8, 8), {"size": 4, "mode": "edge"}, "mode must be one of"),
        ((8, 8, 8), {"size": 4}, "channel_axis"),
        ((8, 8, 8), {"size": 4, "ndim": 3}, "two-dimensional"),
        ((), {"size": 4}, "fewer than"),
    ],
)
def test_bad_arguments_are_named(shape, options, message):
    with pytest.raises(ValueError, match=message):
        gs.ranklets(np.zeros(shape), **options)


def test_a_late_size_in_a_list_gives_what_it_gives_alone(rng):
    image, sizes = rng.integers(0, 9, (40, 70), np.uint8), [2, 4, 8, 6, 16]
    np.testing.assert_array_equal(gs.ranklets(image, sizes), [gs.ranklets(image, size) for size in sizes])
