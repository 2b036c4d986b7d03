import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpushift.core.points import as_table, check_finite, check_weights, choose_weight_unit, divide_weights


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_the_first_bad_row_is_named(backend, bad):
    points = np.ones((9, 2))
    points[[4, 7], 1] = bad
    with pytest.raises(ValueError, match="row 4"):
        check_finite(backend.array(points))
    for weights in (points[:, 1], np.where(np.isfinite(points[:, 1]), 1.0, -1)):
        with pytest.raises(ValueError, match=r"weights .* row 104"):
            check_weights(backend.array(weights), first_row=100)
    with pytest.raises(ValueError, match="all zero"):
        check_weights(backend.array(np.zeros(9)))


def test_huge_values_are_not_mistaken_for_infinities():
    points = np.full((4, 1), 3e38, np.float32)
    points[3] = np.inf
    with pytest.raises(ValueError, match="row 3"):
        check_finite(points)
    check_finite(points[:3])


@given(st.integers(-1068, 1019))
def test_a_unit_keeps_the_ratios_of_weights_exactly(exponent):
    weights = np.ldexp([1.0, 3, 0, 13], exponent)
    scaled = divide_weights(weights, choose_weight_unit(weights.max()))
    assert (scaled / scaled[0]).tolist() == [1, 3, 0, 13]
    assert 1e-10 < scaled.max() < 1e10


def test_masked_rows_keep_their_place_without_weight():
    given = np.ma.masked_invalid([[np.nan, 1], [2, 3], [4, 5], [6, 7], [8, 9]])
    assert as_table(given)[1].tolist() == [0, 1, 1, 1, 1]
    points, weights = as_table(given, np.ma.masked_equal([1, 2, 3, 4, 5], 4), [1, 1, 1, 1, 0])
    assert points.tolist() == [[2, 3], [2, 3], [4, 5], [2, 3], [2, 3]]
    assert weights.tolist() == [0, 2, 3, 0, 0]
    with pytest.raises(ValueError, match="every row of points is masked"):
        as_table(given, mask=[1, 0, 0, 0, 0])


def test_queries_may_be_one_point_or_none():
    assert as_table([1, 2], dimensions=2)[0].shape == (1, 2)
    assert as_table(np.empty((0, 2)), dimensions=2)[0].shape == (0, 2)
    with pytest.raises(ValueError, match=r"\(n, 2\)"):
        as_table([1, 2, 3], dimensions=2)


def test_unsigned_tensors_become_floats():
    import torch

    given = torch.tensor([1, 60_000, 3]).to(torch.uint16)
    points, weights = as_table(given, given)
    assert (points[:, 0].tolist(), str(points.dtype)) == ([1, 60_000, 3], "float32")
    assert weights.tolist() == [1, 60_000, 3]
