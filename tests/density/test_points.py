import numpy as np
import pytest

from gpushift.core.points import as_points, as_table


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_the_first_bad_row_is_named(backend, bad):
    points = np.ones((9, 2))
    points[[4, 7], 1] = bad
    with pytest.raises(ValueError, match="row 4"):
        as_points(backend.array(points))
    for weights in (points[:, 1], np.where(np.isfinite(points[:, 1]), 1, -1)):
        with pytest.raises(ValueError, match=r"weights .* row 4"):
            as_points(backend.array(np.ones(9)), weights)
    with pytest.raises(ValueError, match="all zero"):
        as_points(backend.array(np.ones(9)), np.zeros(9))


def test_huge_values_are_not_mistaken_for_infinities():
    points, weights = as_points(np.full(4, 3e38, np.float32), np.full(4, 1e300))
    assert points.shape == (4, 1)
    assert weights.dtype == np.float32
    assert (weights == 1).all()


def test_masked_rows_keep_their_place_without_weight():
    points, weights = as_points(np.ma.masked_invalid([[np.nan, 1], [2, 3], [4, 5]]))
    assert points.tolist() == [[2, 3], [2, 3], [4, 5]]
    assert weights.tolist() == [0, 1, 1]


def test_queries_may_be_one_point_or_none():
    assert as_points([1, 2], dimensions=2)[0].shape == (1, 2)
    assert as_points(np.empty((0, 2)), dimensions=2)[0].shape == (0, 2)
    with pytest.raises(ValueError, match=r"\(n, 2\)"):
        as_points([1, 2, 3], dimensions=2)


def test_unsigned_tensors_become_floats():
    import torch

    given = torch.tensor([1, 60_000, 3]).to(torch.uint16)
    points, weights = as_table(given, given)
    assert (points[:, 0].tolist(), str(points.dtype)) == ([1, 60_000, 3], "float32")
    assert weights.tolist() == [1, 60_000, 3]
