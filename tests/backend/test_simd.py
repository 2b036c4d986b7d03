import numba
import numpy as np
import pytest

from gpushift.backend import simd

evens = simd.shuffler(range(0, 16, 2))


def test_float_vectors(rng):
    @numba.njit
    def kernel(x, out):
        a, b = simd.load(x, 0, 8), simd.load(x, 8, 8)
        sums = simd.splat(np.float32(1), 8)
        sums += a * 0.5 - b / 2
        simd.store(out, 0, simd.where(a < b, sums, 0))
        simd.store(out, 8, simd.multiply_add(simd.maximum(a, b), 2, simd.sqrt(simd.absolute(a))))
        simd.store(out, 16, evens(a, b))
        return simd.total(a), simd.lane(b, 3), simd.total(a > 100)

    x, out = rng.normal(size=16).astype("f4"), np.zeros((3, 8), "f4")
    a, b = x.reshape(2, 8)
    np.testing.assert_allclose(kernel(x, out), [a.sum(), b[3], False], rtol=1e-5)
    expected = [np.where(a < b, 1 + (a - b) / 2, 0), 2 * np.maximum(a, b) + abs(a) ** 0.5, x[::2]]
    np.testing.assert_allclose(out, expected, rtol=1e-5)


def test_bytes_stay_bytes(rng):
    @numba.njit
    def kernel(x, out):
        a = simd.load(x, 0, 32)
        simd.store(out, 0, ((a + 200) >> 1) + simd.convert(a > 128, out.dtype))
        return simd.total(simd.convert(a, np.int32)), simd.lane(simd.reinterpret(a, np.uint32), 1)

    x, out = rng.integers(256, size=32, dtype="u1"), np.zeros(32, "u1")
    assert kernel(x, out) == (x.sum(), x.view("u4")[1])
    np.testing.assert_array_equal(out, ((x + 200) >> 1) + (x > 128))


def test_a_stack_array_has_its_own_memory_and_length():
    @numba.njit
    def kernel(x):
        doubled = simd.stack_array(x, 8)
        simd.store(doubled, 0, simd.load(x, 0, 8) * 2)
        return len(doubled), doubled.size, doubled[-1], x[7]

    assert kernel(np.arange(20, dtype="i2")) == (8, 8, 14, 7)


def test_trailing_zeros():
    kernel = numba.njit(lambda bits: simd.trailing_zeros(bits))
    assert [kernel(bits) for bits in (1, 40, -(2**63), 0)] == [0, 3, 63, 64]


@pytest.mark.parametrize("index", [-1, 3])
def test_numbas_bounds_checking_covers_vectors(monkeypatch, index):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    kernel = numba.njit(lambda x, at: simd.total(simd.load(x, at, 8)))
    assert kernel(np.ones(10), 2) == 8
    with pytest.raises(IndexError):
        kernel(np.ones(10), index)
