import numpy as np
import pytest
from scipy import integrate, special

from gpushift.core.bandwidth import as_bandwidth
from gpushift.core.kernels import KERNELS, SHIFT_KERNELS


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("dimensions", [1, 2, 3, 20])
def test_mass_and_variance_match_quadrature(name, dimensions):
    kernel = KERNELS[name]

    def moment(order):
        end = min(kernel.support, 200)
        return integrate.quad(lambda r: kernel.profile(np.array(r * r)) * r ** (order - 1), 0, end, epsabs=0)[
            0
        ]

    sphere = 2 * np.pi ** (dimensions / 2) / special.gamma(dimensions / 2)
    assert np.exp(kernel.log_mass(dimensions)) == pytest.approx(sphere * moment(dimensions), rel=1e-8)
    assert kernel.variance(dimensions) == pytest.approx(
        moment(dimensions + 2) / moment(dimensions) / dimensions
    )


def test_equivalent_bandwidths_are_the_published_ones():
    found = [
        KERNELS[name].gaussian_equivalent(1) for name in ("uniform", "epanechnikov", "biweight", "triweight")
    ]
    assert found == pytest.approx([1.740, 2.214, 2.623, 2.978], abs=1e-3)


@pytest.mark.parametrize("name", SHIFT_KERNELS)
def test_shift_weight_is_the_slope_of_the_profile(name):
    kernel, squared = KERNELS[name], np.array([0, 0.2, 0.7, 1.5])
    slope = kernel.profile(squared + 1e-7) - kernel.profile(squared)
    np.testing.assert_allclose(kernel.shift_weight(squared), slope / slope[0], atol=1e-6)


@pytest.mark.parametrize("value", [2.0, [2.0, 0.5], [[4.0, 0.6], [0.6, 0.25]]])
def test_whitening_gives_the_mahalanobis_distance(backend, rng, value):
    bandwidth, offsets = as_bandwidth(value, 2), rng.normal(size=(5, 2))
    matrix = np.array(value) if np.ndim(value) == 2 else np.eye(2) * np.square(value)
    white = bandwidth.whiten(backend.array(offsets))
    expected = np.einsum("ni,ij,nj->n", offsets, np.linalg.inv(matrix), offsets)
    np.testing.assert_allclose((backend.host(white) ** 2).sum(axis=1), expected)
    np.testing.assert_allclose(backend.host(bandwidth.unwhiten(white)), offsets)
    assert bandwidth.log_volume == pytest.approx(np.log(np.linalg.det(matrix)) / 2)


@pytest.mark.parametrize(
    ("value", "cause"),
    [(0, "above 0"), (np.nan, "finite"), ([1, 2, 3], "shape"), ([[1, 2], [2, 1]], "positive definite")],
)
def test_bad_bandwidths_are_refused(value, cause):
    with pytest.raises(ValueError, match=cause):
        as_bandwidth(value, 2)
