"""The emulated card refuses what a real one refuses, and rounds as it does."""

import numpy as np
import pytest

from gpushift.backend import launcher
from gpushift.backend.arrays import cast, namespace, scatter
from gpushift.backend.libraries import library
from tests import backends
from tests.backends import on
from tests.emulator.memory import Traffic


@on(backends.CUDA[0])
@pytest.mark.parametrize(
    "misuse",
    [
        lambda xp, x: np.asarray(x),
        lambda xp, x: x + np.ones(3),
        lambda xp, x: x * [1, 2, 3],
        lambda xp, x: range(x[0]),
        lambda xp, x: {x.device},
        lambda xp, x: x.ctypes,
        lambda xp, x: xp.sum(x, where=x > 0),
        lambda xp, x: xp.take(x, x, mode="clip"),
        lambda xp, x: xp.max(1.0),
        lambda xp, x: scatter(cast(x, xp.int16), x, cast(x, xp.int16)),
    ],
)
def test_what_numpy_allows_and_cupy_does_not(backend, misuse):
    array = backend.array([0, 1, 2])
    with pytest.raises((TypeError, AttributeError)):
        misuse(namespace(array), array)


@on("emulated-torch")
@pytest.mark.parametrize(
    "misuse",
    [
        lambda xp, x: np.ones(3) * x,
        lambda xp, x: x @ x,
        lambda xp, x: cast(x, xp.uint16) * 1,
        lambda xp, x: cast(x, xp.uint16)[x],
        lambda xp, x: xp.where(x > 0, cast(x, xp.uint16), cast(x, xp.uint16)),
    ],
)
def test_what_torch_allows_only_on_the_cpu(backend, misuse):
    tensor = backend.array([0, 1, 2])
    with pytest.raises((TypeError, NotImplementedError)):
        misuse(namespace(tensor), tensor)


@on(backends.CUDA[1])
def test_a_tensor_is_divided_by_a_number_through_its_reciprocal(backend):
    assert backend.host(backend.array([49.0]) / 49)[0] == 49 * (1 / 49) != 1


@on(*backends.CUDA)
@pytest.mark.parametrize("reduction", ["add", "minimum", "maximum"])
def test_scatter_of_signed_64_bit_integers(backend, rng, reduction):
    target, values = (rng.integers(-(2**56), 2**56, count) for count in (9, 50))
    index = rng.integers(1, 8, 50)
    result = scatter(backend.array(target), backend.array(index), backend.array(values), reduction)
    getattr(np, reduction).at(target, index, values)
    np.testing.assert_array_equal(backend.host(result), target, strict=True)


@on(backends.CUDA[0])
def test_cupys_sign_and_clip_match_numpys(backend):
    host = np.array([-3, -0.0, 0.5, np.inf, np.nan], np.float32)
    xp, array = namespace(backend.sample), backend.array(host)
    np.testing.assert_array_equal(backend.host(xp.sign(array)), np.sign(host), strict=True)
    np.testing.assert_array_equal(backend.host(xp.clip(array, -1, 1)), host.clip(-1, 1), strict=True)


@on("emulated-cupy")
@pytest.mark.parametrize("pinned", [False, True])
def test_only_an_upload_from_pinned_memory_waits(backend, monkeypatch, pinned):
    monkeypatch.setattr(library(backend.sample), "is_pinned", lambda host: pinned)
    before = Traffic.waits
    backend.array([1, 2])
    assert Traffic.waits - before == pinned


@on(backends.CUDA[1])
def test_coarse_matrix_products_are_noticed(backend):
    import torch

    tensor = backend.sample
    assert not library(tensor).has_low_precision_matmul(tensor)
    with torch.autocast(tensor.device.type):
        assert library(tensor).has_low_precision_matmul(tensor)
    torch.set_float32_matmul_precision("high")
    try:
        assert library(tensor).has_low_precision_matmul(tensor)
    finally:
        torch.set_float32_matmul_precision("highest")


@on(backends.CUDA[0])
@pytest.mark.parametrize(("product", "error"), [("x[0] * x[0]", 2.0**-26), ("__fmul_rn(x[0], x[0])", 0)])
def test_a_kernel_fuses_a_product_with_a_sum_unless_told_not_to(backend, monkeypatch, product, error):
    code = f"__global__ void square(float* x) {{ x[0] = {product} - x[1]; }}"
    monkeypatch.setattr(launcher, "source", lambda file: code)
    values = backend.array([1 + 2**-13, 1 + 2**-12], np.float32)
    launcher.Module("square.cu").kernel("square")(1, 1, values)
    assert backend.host(values)[0] == error
