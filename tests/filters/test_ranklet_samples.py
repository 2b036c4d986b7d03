import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

import gpushift as gs

samples = st.lists(st.integers(-5, 5) | st.floats(allow_nan=False, width=32), min_size=1, max_size=30)


def statistic(backend, treatment, control):
    return backend.host(gs.ranklet(backend.array(treatment), backend.array(control))[None])


@given(samples, samples)
def test_is_the_scaled_mann_whitney_statistic(treatment, control):
    wins = mannwhitneyu(treatment, control, method="exact").statistic
    assert gs.ranklet(treatment, control) == pytest.approx(2 * wins / (len(treatment) * len(control)) - 1)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "uint16", "uint64", "float32"])
def test_is_the_mean_sign_for_any_type_and_shape(backend, rng, dtype):
    treatment, control = (rng.integers(-3, 4, shape).astype(dtype) for shape in ((4, 5), 7))
    pairs = treatment[..., None], control
    expected = (np.greater(*pairs).sum() - np.less(*pairs).sum()) / 140
    assert statistic(backend, treatment, control) == expected


def test_samples_of_different_types(backend):
    assert statistic(backend, np.uint8([200, 1]), np.int8([-56])) == 1
    assert statistic(backend, np.int32([2**24 + 1]), np.float32([2**24])) == 1
    assert statistic(backend, [2**62 + 1], [2**62]) == 1


def test_a_list_follows_the_other_sample(backend):
    assert backend.host(gs.ranklet([1, 2], backend.array([1.5, 3]))[None]) == -0.5


def test_nan_gives_nan(backend):
    assert np.isnan(statistic(backend, [1.0, np.nan], [2.0]))
    assert np.isnan(statistic(backend, [1], [2.0, np.nan]))


def test_masked_values_are_left_out():
    assert gs.ranklet(np.ma.masked_equal([5, -1, 6], -1), [0, 1]) == 1


def test_an_empty_sample_is_named():
    with pytest.raises(ValueError, match="control has no values"):
        gs.ranklet([1], [])
