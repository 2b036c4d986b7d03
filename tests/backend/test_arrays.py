import numpy as np
import pytest

from gpushift.backend.arrays import dtype_name, move_like, scatter
from gpushift.ops.borders import MODES, extend_axis


@pytest.mark.parametrize("reduction", ["add", "minimum", "maximum"])
@pytest.mark.parametrize("tail", [(), (3,)])
def test_scatter(backend, rng, reduction, tail):
    target, index, values = rng.normal(size=(9, *tail)), rng.integers(1, 8, 50), rng.normal(size=(50, *tail))
    result = scatter(backend.array(target), backend.array(index), backend.array(values), reduction)
    for slot, value in zip(index, values, strict=True):
        target[slot] = getattr(np, reduction)(target[slot], value)
    np.testing.assert_allclose(backend.host(result), target, rtol=1e-13 if reduction == "add" else 0)


def test_moved_like_takes_reversed_and_read_only_arrays(backend):
    host = np.broadcast_to(np.arange(4, dtype="i2")[::-1], (2, 4))
    moved = move_like(host, backend.sample)
    assert dtype_name(moved) == "int16"
    np.testing.assert_array_equal(backend.host(moved), host)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("length", [1, 2, 5])
def test_borders_match_numpy_pad(backend, mode, length):
    values = np.arange(1.0, 2 * length + 1).reshape(length, 2)
    numpy_mode = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}.get(mode, mode)
    result = extend_axis(backend.array(values), 0, -11, length + 7, mode)
    np.testing.assert_array_equal(backend.host(result), np.pad(values, [(11, 7), (0, 0)], numpy_mode))
