"""CuPy chunks stay on their device, and give what NumPy chunks give."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpushift as gs
from gpushift.backend.arrays import namespace
from tests.backends import CUDA, on
from tests.emulator.memory import DeviceArray
from tests.segmentation.scenes import photo

pytestmark = on(CUDA[0])


@pytest.fixture(autouse=True)
def numpy_functions_dispatch(monkeypatch):
    """Dask relies on this of CuPy's arrays."""

    def dispatch(self, function, types, args, options):
        return getattr(namespace(self), function.__name__)(*args, **options)

    monkeypatch.setattr(DeviceArray, "__array_function__", dispatch)


@pytest.fixture
def chunked(backend):
    return lambda host, chunks: da.from_array(host, chunks).map_blocks(
        backend.array, meta=backend.array(host[(slice(0),) * host.ndim])
    )


def test_filters(backend, chunked):
    image = photo(24, 40)
    for call in (
        lambda x: gs.box_blur(x, 2),
        lambda x: gs.ranklets(x, 4),
        lambda x: gs.mean_shift_filter(x, 1, 20),
    ):
        assert_array_equal(backend.host(call(chunked(image, 20)).compute()), call(image))


def test_segment(backend, chunked):
    image = photo(10, 200)
    found, expected = gs.segment(chunked(image, 128)), gs.segment(image)
    assert_array_equal(backend.host(found.labels.compute()), expected.labels)
    assert_array_equal(backend.host(found.overlay().compute()), expected.overlay())
    assert_array_equal(backend.host(found.mean_image().compute()), expected.mean_image())
    stored = gs.Segmentation._from_state(*found._to_state())
    assert_array_equal(backend.host(stored.mean_image()), expected.mean_image())


def test_density(backend, chunked, rng):
    points, weights = rng.normal(size=20_000), rng.random(20_000)
    found = gs.kde(chunked(points, 8000), 0.3, weights=weights)
    assert_allclose(backend.host(found.values), gs.kde(points, 0.3, weights=weights).values, atol=1e-6)


def test_clusters(backend, chunked, rng):
    points = rng.normal(size=(90, 2)) + 9 * (np.arange(90)[:, None] < 30)
    found = gs.mean_shift(chunked(points, 40), 4.0, mask=np.arange(90) < 80)
    assert backend.host(found.labels.compute()).tolist() == [1] * 30 + [0] * 50 + [-1] * 10
