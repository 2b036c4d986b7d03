"""A sigma for each image of a batch, and the gradient of sigma."""

import numpy as np
import pytest
import torch

import gpushift as gs
from gpushift.ops.borders import MODES
from tests.backends import CUDA, ONE_PER_PATH, TORCH, on
from tests.filters.test_box import gaussian_oracle

SIGMAS = np.array([[0, 0], [0.4, 9], [2**0.5, 0], [17, 3.3]])  # √2 gives a box with no edge taps.


@on(*ONE_PER_PATH, "strict")
@pytest.mark.parametrize("mode", MODES)
def test_each_image_has_its_own_sigma(backend, rng, mode):
    images = rng.random((4, 3, 37, 53), dtype=np.float32)
    result = backend.host(gs.blur(backend.array(images), backend.array(SIGMAS), mode=mode))
    for image, sigma, found in zip(images, SIGMAS, result, strict=True):
        np.testing.assert_allclose(found, gaussian_oracle(image, (0, *sigma), mode=mode), atol=1e-6)


@on(*ONE_PER_PATH)
@pytest.mark.parametrize("method", ["extended", "two-width"])
def test_integers_have_the_same_bits_everywhere(backend, rng, method):
    images, sigmas = rng.integers(0, 256, (4, 300, 9, 3), np.uint8), SIGMAS[:, 0]
    result = backend.host(gs.blur(backend.array(images), sigmas, method=method))
    with gs.config(kernels="off"):
        np.testing.assert_array_equal(result, gs.blur(images, sigmas, method=method))
        alone = np.array([gs.blur(*pair, method=method) for pair in zip(images, sigmas, strict=True)])
    assert abs(result.astype(int) - alone).max() <= 1
    assert (result != alone).mean() < 0.01


@on(CUDA[0])
def test_a_batch_takes_one_launch_for_each_axis(backend, rng):
    gs.blur(backend.array(rng.random((4, 3, 37, 53)), np.float32), SIGMAS)
    assert backend.driver is None or len(backend.driver.launches) == 2


@pytest.mark.parametrize("mode", ["reflect", "constant"])
@pytest.mark.parametrize("sigmas", [SIGMAS, SIGMAS * 1000, SIGMAS * 0])
def test_masks_nan_and_dask_act_as_on_each_image_alone(rng, mode, sigmas):
    import dask.array as da

    images, mask = rng.random((4, 20, 30, 3)), rng.random((20, 30)) < 0.7
    images[:, 5, 5] = np.nan
    for options in ({"mode": mode}, {"mode": mode, "mask": mask}):
        expected = [gs.blur(*pair, **options) for pair in zip(images, sigmas, strict=True)]
        np.testing.assert_allclose(gs.blur(images, sigmas, **options), expected, atol=1e-12)
        np.testing.assert_allclose(
            gs.blur(da.from_array(images, 15), sigmas, **options), expected, atol=1e-12
        )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("sigma", [0.7, [[1.2, 7.0]], [[0.3], [2.9]]])
@pytest.mark.parametrize("is_masked", [False, True])
def test_sigma_has_gradients_of_first_and_second_order(rng, mode, sigma, is_masked):
    inputs = [torch.tensor(np.array(each), requires_grad=True) for each in (rng.random((2, 1, 5, 6)), sigma)]
    mask = rng.random((5, 6)) < 0.8 if is_masked else None

    def blurred(image, sigma):
        return gs.blur(image, sigma, mode=mode, mask=mask)

    assert torch.autograd.gradcheck(blurred, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(blurred, inputs, fast_mode=True)


@on(*TORCH)
def test_the_gradient_of_sigma_in_float32(backend, rng):
    images, weights = rng.random((2, 4, 3, 37, 53), dtype=np.float32)
    sigmas = backend.array(SIGMAS + 0.1).requires_grad_()
    (gs.blur(backend.array(images), sigmas) * backend.array(weights)).sum().backward()
    for k, step in enumerate(np.eye(2) * 1e-5):
        ahead, behind = (gaussian_oracle(images[3], (0, *SIGMAS[3] + 0.1 + s)) for s in (step, -step))
        expected = ((ahead - behind) * weights[3]).sum() / 2e-5
        assert backend.host(sigmas.grad)[3, k] == pytest.approx(expected, rel=2e-3, abs=1e-4)


@pytest.mark.parametrize(
    ("shape", "sigma", "options", "complaint"),
    [
        ((2, 3, 9, 9), np.ones(2), {}, r"sigma\[:, None\] for the images"),
        ((5, 3, 9, 9), [1] * 5, {}, r"an array of shape \(5,\)"),
        ((3, 9, 9), np.ones(3), {}, "each of the 2 axes, not 3"),
        ((5, 3, 9, 9), -np.ones(5), {}, "sigma must be at least 0"),
        ((8, 64, 4, 4), 1, {}, "pass channel_axis=1"),
        ((8, 3, 32, 2), 1, {}, "pass channel_axis=1"),
        ((9, 9), torch.ones((), requires_grad=True), {"method": "equal"}, "no gradient"),
    ],
)
def test_what_is_unclear_is_refused(shape, sigma, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        gs.blur(torch.zeros(shape), sigma, **options)


def test_a_tuple_is_always_by_axis(rng):
    images = rng.random((2, 3, 9, 9))
    np.testing.assert_allclose(gs.blur(images, (1, 2)), gaussian_oracle(images, (0, 0, 1, 2)))
