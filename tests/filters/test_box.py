import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import gpushift as gs
from gpushift.ops.borders import MODES
from tests import backends
from tests.backends import ONE_PER_PATH, TORCH, on


def box_oracle(image, radii, passes=1, mode="reflect"):
    image = np.asarray(image, np.float64)
    for _ in range(passes):
        image = ndimage.uniform_filter(image, [2 * radius + 1 for radius in radii], mode=mode)
    return image


def gaussian_oracle(image, sigmas, passes=3, mode="reflect"):
    """Finds the end taps from the variance that they must give, and pads with NumPy."""
    image = np.asarray(image, np.float64)
    padding = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}.get(mode, mode)
    for axis, sigma in enumerate(sigmas):
        variance, radius = sigma**2 / passes, 0
        while (radius + 1) * (radius + 2) / 3 <= variance:
            radius += 1
        squares = np.arange(-radius, radius + 1) ** 2
        edge = (variance * len(squares) - squares.sum()) / (2 * (radius + 1) ** 2 - 2 * variance)
        taps = np.r_[edge, np.ones(len(squares)), edge] / (len(squares) + 2 * edge)
        for _ in range(passes):
            image = np.apply_along_axis(
                lambda line, t=taps: np.convolve(np.pad(line, len(t) // 2, padding), t, "valid"), axis, image
            )
    return image


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("radii", "passes"), [((1, 2), 1), ((9, 4), 3), ((0, 30), 2)])
def test_box_blur_matches_scipy(backend, rng, mode, radii, passes):
    image = rng.random((37, 53), dtype=np.float32)
    result = backend.host(gs.box_blur(backend.array(image), radii, passes=passes, mode=mode))
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, box_oracle(image, radii, passes, mode), atol=1e-6)


@pytest.mark.parametrize("name", ONE_PER_PATH)
@given(
    shape=st.lists(st.integers(1, 40), min_size=1, max_size=3),
    sigma=st.floats(0, 2.5) | st.floats(0, 30),
    passes=st.integers(1, 4),
    mode=st.sampled_from(MODES),
    dtype=st.sampled_from(["float32", "float64", "uint8", "uint16"]),
    data=st.data(),
)
def test_any_blur_matches_the_oracle(name, shape, sigma, passes, mode, dtype, data):
    image = (np.random.default_rng(0).random(shape) * 255).astype(dtype)
    order = data.draw(st.permutations(range(len(shape))))
    with backends.use(name) as backend:
        strided = backend.array(image.transpose(order))
        strided = gs.backend.arrays.namespace(strided).permute_dims(
            strided, tuple(np.argsort(order).tolist())
        )
        result = backend.host(gs.blur(strided, sigma, passes=passes, mode=mode, ndim=len(shape)))
    assert result.dtype == dtype
    tolerance = {"float32": 3e-4, "float64": 1e-9}.get(dtype, 0.502)
    expected = gaussian_oracle(image, [sigma] * len(shape), passes, mode)
    np.testing.assert_allclose(result, expected, atol=tolerance, rtol=0)


@on(*ONE_PER_PATH)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "sigmas"),
    [((40_001,), [3.3]), ((30_000,), [2000.0]), ((1100, 19), [40.0, 2.0]), ((5, 7), [300.0, 900.0])],
    ids=["long", "huge-sigma", "several-tiles", "far-beyond"],
)
def test_long_lines_and_wide_windows(backend, rng, mode, shape, sigmas):
    image = rng.random(shape)
    result = backend.host(gs.blur(backend.array(image), sigmas, mode=mode))
    np.testing.assert_allclose(result, gaussian_oracle(image, sigmas, mode=mode), atol=1e-12)


@pytest.mark.parametrize(
    ("method", "sigma", "widths"), [("equal", 5, [11] * 3), ("two-width", 5, [9, 9, 11]), ("equal", 0.3, [1])]
)
def test_whole_width_methods(backend, rng, method, sigma, widths):
    expected = signal = rng.random(60)
    for width in widths:
        expected = ndimage.uniform_filter1d(expected, width, mode="nearest")
    result = gs.blur(backend.array(signal), sigma, method=method, mode="nearest")
    np.testing.assert_allclose(backend.host(result), expected)


@pytest.mark.parametrize("sigma", [0.7, 2, 5.5, 20])
def test_blur_is_within_two_levels_of_pillow(sigma):
    from PIL import Image, ImageFilter
    from skimage import data

    photo = data.astronaut()
    expected = np.asarray(Image.fromarray(photo).filter(ImageFilter.GaussianBlur(sigma)))
    assert np.abs(gs.blur(photo, sigma, mode="nearest").astype(int) - expected).max() <= 2


@pytest.mark.parametrize(
    ("shape", "options", "radii"),
    [
        ((20, 30, 3), {}, (2, 2, 0)),
        ((3, 20, 30), {}, (0, 2, 2)),
        ((20, 30, 1), {}, (2, 2, 0)),
        ((2, 3, 20, 30), {}, (0, 0, 2, 2)),
        ((6, 10, 30), {"channel_axis": None}, (0, 2, 2)),
        ((6, 10, 30), {"channel_axis": -1}, (2, 2, 0)),
        ((6, 10, 30), {"ndim": 3}, (2, 2, 2)),
        ((5, 6, 7, 2), {"ndim": 3}, (2, 2, 2, 0)),
        ((10, 30), {"ndim": 1, "channel_axis": None}, (0, 2)),
        ((1, 30), {}, (2, 2)),
        ((0, 30), {}, (2, 2)),
    ],
)
def test_axes(backend, rng, shape, options, radii):
    image = rng.random(shape, dtype=np.float32)
    result = backend.host(gs.box_blur(backend.array(image), 2, **options))
    np.testing.assert_allclose(result, box_oracle(image, radii), atol=1e-6, strict=False)
    assert result.shape == shape


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32"])
@pytest.mark.parametrize("sigma", [1.3, 2.4, 12, 140])
def test_integers_agree_bit_for_bit(backend, rng, dtype, sigma):
    limits = np.iinfo(dtype)
    image = rng.integers(limits.min, limits.max, (45, 70), dtype=dtype)
    result = backend.host(gs.blur(backend.array(image), sigma))
    with backends.use("numpy"):
        np.testing.assert_array_equal(result, gs.blur(image, sigma), strict=True)
    assert np.abs(result - gaussian_oracle(image, [sigma] * 2)).max() < 0.505


@on(*ONE_PER_PATH)
@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (255, "u1"),
        (1, "u1"),
        (30_000, "u2"),
        (65_535, "u2"),
        (2_000_000_000, "i4"),
        (-(10**12), "i8"),
        (3, "f2"),
    ],
)
@pytest.mark.parametrize("sigma", [2.2, 90, 1e7])
def test_a_constant_stays(backend, value, dtype, sigma):
    image = np.full((30, 50), value, dtype)
    np.testing.assert_array_equal(backend.host(gs.blur(backend.array(image), sigma)), image, strict=True)


@pytest.mark.parametrize("spike", [np.nan, np.inf, 1e16, -3.4e38])
@pytest.mark.parametrize("radius", [1, 4, 20])
def test_a_spike_reaches_only_its_windows(backend, rng, spike, radius):
    row = rng.random(500, dtype=np.float32)
    clean = backend.host(gs.box_blur(backend.array(row), radius, passes=2))
    row[200:202] = spike
    with np.errstate(invalid="ignore"):
        result = backend.host(gs.box_blur(backend.array(row), radius, passes=2))
    np.testing.assert_array_equal(np.flatnonzero(result != clean), range(200 - 2 * radius, 202 + 2 * radius))
    assert np.isfinite(result).all() == np.isfinite(spike)


@pytest.mark.parametrize("mode", ["reflect", "constant"])
def test_masked_pixels_carry_no_weight(backend, rng, mode):
    image, mask = rng.random((20, 25, 3), dtype=np.float32), rng.random((20, 25)) < 0.7
    mask[5:12, 5:12] = False
    image[~mask] = np.nan
    result = backend.host(gs.box_blur(backend.array(image), 1, mask=backend.array(mask), mode=mode))

    def mean(window):
        return np.nan if np.isnan(window).all() else np.nanmean(window)

    np.testing.assert_allclose(result, ndimage.generic_filter(image, mean, (3, 3, 1), mode=mode), atol=1e-6)


def test_the_faintest_weights_beyond_an_edge_count():
    signal, mask = np.full(12, 7.0), np.arange(12) == 9
    inside = gaussian_oracle(mask, [0.01], 5, "constant")[4]
    # Place 4 is five steps from the one value that counts, and five from the zeros outside.
    assert 0 < inside < 1e-20
    assert gs.blur(signal, 0.01, passes=5, mode="constant", mask=mask)[4] == pytest.approx(3.5)


def test_masked_integers_round_ties_alike(backend, rng):
    image, mask = rng.integers(0, 1 << 16, (30, 40), dtype=np.uint16), rng.random((30, 40)) < 0.6
    sums, counts = (ndimage.correlate(x.astype(int), np.ones((5, 5), int)) for x in (image * mask, mask))
    result = gs.box_blur(backend.array(image), 2, mask=backend.array(mask))
    np.testing.assert_array_equal(backend.host(result), np.rint(sums / counts))


def test_zeros_beyond_the_edge_do_not_weigh_on_distant_pixels():
    image, mask = np.full((41, 41), 100, np.float32), np.zeros((41, 41), bool)
    mask[20, 20] = True  # The corners of its window have less weight than float32's rounding error.
    np.testing.assert_allclose(gs.blur(image, 1.5, mask=mask, mode="constant"), 100, rtol=1e-5)


@pytest.mark.parametrize("name", ONE_PER_PATH)
@given(
    layout=st.sampled_from([((), (3,)), ((2,), ()), ((2, 3), ()), ((2,), (7,)), ((), ())]),
    size=st.tuples(st.integers(1, 20), st.integers(1, 20)),
    each_image=st.booleans(),
    radius=st.integers(1, 7),
    mode=st.sampled_from(MODES),
    dtype=st.sampled_from(["float32", "uint8", "int64"]),
)
def test_any_masked_blur_matches_the_oracle(name, layout, size, each_image, radius, mode, dtype):
    (batch, channels), rng = layout, np.random.default_rng(0)
    image = (rng.random((*batch, *size, *channels)) * 255).astype(dtype)
    mask = rng.random((*batch, *size) if each_image else size) < 0.3
    options = {"mode": mode, "channel_axis": -1 if channels else None}
    with backends.use(name) as backend:
        result = backend.host(gs.box_blur(backend.array(image), radius, mask=backend.array(mask), **options))
    valid = np.broadcast_to(mask[..., None] if channels else mask, image.shape)
    radii = [0] * len(batch) + [radius] * 2 + [0] * len(channels)
    reached = box_oracle(valid, radii, mode=mode) > 1e-9
    weights = 1 - box_oracle(~valid, radii, mode=mode)
    expected = np.where(
        reached, box_oracle(image * valid, radii, mode=mode) / np.where(reached, weights, 1), image
    )
    assert result.dtype == dtype
    np.testing.assert_allclose(result, expected, atol=1e-3 if dtype == "float32" else 0.5001, rtol=0)


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_masked_bytes_round_ties_to_even(backend, rng, channels):
    image, mask = rng.integers(0, 256, (30, 41, channels), dtype=np.uint8), rng.random((30, 41)) < 0.9
    valid = mask[..., None].astype(int)
    sums, counts = (ndimage.correlate(x, np.ones((5, 5, 1), int)) for x in (image * valid, valid))
    result = gs.box_blur(backend.array(image), 2, mask=backend.array(mask), channel_axis=-1)
    np.testing.assert_array_equal(backend.host(result), np.round(sums / counts))


@pytest.mark.parametrize("sigma", [1, 6])
def test_float16_is_computed_in_float32(rng, sigma):
    image = rng.normal(0, 1, (45, 70, 3)).astype(np.float16)
    image[:20, :20] *= 1e-6  # Denormal.
    image[44, 69], image[44, 0] = np.inf, 65504
    expected = gs.blur(image.astype(np.float32), sigma).astype(np.float16)
    np.testing.assert_array_equal(gs.blur(image, sigma), expected, strict=True)


def test_a_masked_array_keeps_its_mask():
    image = np.ma.masked_equal(np.array([[7, 7, 0, 7], [7, 0, 7, 7]], np.uint16), 0)
    result = gs.blur(image, 2)
    np.testing.assert_array_equal(result.mask, image.mask)
    np.testing.assert_array_equal(result.data, np.full((2, 4), 7, np.uint16), strict=True)


@on("numpy", "torch", backends.CUDA[0])
@pytest.mark.parametrize("order", [(2, 1, 0), (2, 0, 1)])
@pytest.mark.parametrize("sigma", [(2, 5), (1, 2)])
def test_a_permuted_view_gives_the_same_bits(backend, rng, order, sigma):
    shape = (300, 400, 3) if backend.name == "numpy" else (30, 40, 3)  # Few pixels are near a tie.
    image = rng.integers(0, 256, shape, dtype=np.uint8)
    view = gs.backend.arrays.namespace(backend.sample).permute_dims(backend.array(image), order)
    expected = gs.blur(backend.array(image.transpose(order)), sigma)
    np.testing.assert_array_equal(backend.host(gs.blur(view, sigma)), backend.host(expected))


@on(*ONE_PER_PATH)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "radii"),
    [
        ((150, 540, 1), (4, 3)),
        ((40, 190, 3), (1, 4)),
        ((9, 40, 37), (2, 2)),
        ((2000, 1, 1), (3, 1)),
        ((30, 600, 1), (2, 0)),
        ((30, 600, 2), (0, 2)),
    ],
)
def test_narrow_boxes_across_tiles(backend, rng, mode, shape, radii):
    image = rng.integers(0, 256, shape, dtype=np.uint8)
    result = backend.host(gs.box_blur(backend.array(image), radii, mode=mode, channel_axis=-1))
    np.testing.assert_array_equal(result, np.rint(box_oracle(image, (*radii, 0), mode=mode)))


def test_a_sigma_that_changes_in_place_is_read_again(rng):
    import torch

    image, sigma = rng.random((9, 9)), torch.tensor(1.0)
    gs.blur(image, sigma)
    np.testing.assert_array_equal(gs.blur(image, sigma.add_(2)), gs.blur(image, 3))


def test_unusual_inputs_work_and_are_left_alone(rng):
    import pandas as pd
    import torch

    image = rng.integers(0, 2, (20, 30)).astype(np.float32)
    expected, frozen = gs.blur(image, 2), image.copy()
    frozen.flags.writeable = False
    for form in (
        image.tolist(),
        pd.DataFrame(image),
        frozen,
        image.astype(">f4"),
        image.T.copy().T,
        image > 0,
    ):
        np.testing.assert_allclose(gs.blur(form, 2), expected, atol=1e-6)
    np.testing.assert_array_equal(image, frozen)
    assert not np.shares_memory(gs.blur(image, 0), image)
    half = gs.blur(torch.from_numpy(image).bfloat16(), 2)
    assert half.dtype == torch.bfloat16
    np.testing.assert_allclose(half.float(), expected, atol=4e-3)


@on(*TORCH)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("method", "sigma"), [("extended", (1.2, 7)), ("two-width", 1.7)])
def test_gradients(backend, rng, mode, method, sigma):
    import torch

    image = backend.array(rng.random((5, 6))).requires_grad_()
    mask = backend.array(rng.random((5, 6)) < 0.8)

    def blurred(image):
        return gs.blur(image, sigma, method=method, mode=mode, mask=mask if method == "two-width" else None)

    assert torch.autograd.gradcheck(blurred, image, fast_mode=True)
    assert torch.autograd.gradgradcheck(blurred, image, fast_mode=True)


def test_scratch_is_at_most_one_float32_copy():
    import tracemalloc

    for image in (np.zeros((1500, 2000), np.float32), np.zeros((1000, 1500, 3), np.uint16)):
        gs.blur(image[:40, :40], 3)
        tracemalloc.start()
        with gs.config(workers=1):
            gs.blur(image, 3)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak - image.nbytes < 1.05 * 4 * image.size


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: gs.blur(np.zeros((9, 9, 9)), 1), "channel_axis=-1"),
        (lambda: gs.blur(np.zeros((9, 9)), -1), "sigma must be at least 0"),
        (lambda: gs.blur(np.zeros((9, 9)), np.nan), "sigma must be a finite number"),
        (lambda: gs.blur(np.zeros((9, 9)), 1e12), "sigma must be at most"),
        (lambda: gs.blur(np.zeros((9, 9)), (1, 2, 3)), "each of the 2 axes"),
        (lambda: gs.blur(np.zeros((9, 9)), 1, mode="edge"), "mode must be one of"),
        (lambda: gs.blur(np.zeros((9, 9)), 1, mask=np.ones((3, 3))), "mask has shape"),
        (lambda: gs.blur(np.zeros((9, 9), complex), 1), "real numbers"),
        (lambda: gs.blur("photo.png", 1), "array of numbers"),
        (lambda: gs.blur(3.0, 1), "fewer than ndim"),
        (lambda: gs.box_blur(np.zeros((9, 9)), 1.5), "radius must be a whole number"),
        (lambda: gs.box_blur(np.zeros((9, 9)), 1, passes=0), "passes must be at least 1"),
    ],
)
def test_bad_input_names_the_cause(call, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        call()
