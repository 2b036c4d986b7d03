import numpy as np
import pytest

from gpushift.core.saddle_test import as_significance, is_significant, is_significant_count, score_modes


@pytest.mark.parametrize("candidates", [1, 30])
@pytest.mark.parametrize("level", [0.01, 0.2])
def test_noise_gives_a_false_mode_at_the_stated_rate(candidates, level, rng):
    peaks, saddles = rng.normal(size=(2, 20_000, candidates)) * np.reshape([1, 3], (2, 1, 1))
    rate = is_significant(peaks, saddles, 1, 3, candidates, level).any(axis=1).mean()
    assert rate == pytest.approx(level, rel=0.25)
    counts = rng.poisson(60, (2, 20_000, candidates))
    rate = is_significant_count(*counts, candidates, level).any(axis=1).mean()
    assert rate == pytest.approx(level, rel=0.35)


def test_scores_at_the_extremes():
    scores = score_modes([1, 1, 1, 6], [-np.inf, 1, 0, 1], [1, 0, 0, 3], [np.inf, 0, 0, 4])
    assert scores.tolist() == [np.inf, 0, np.inf, 1]


@pytest.mark.parametrize("level", [0, 1, 5, np.nan])
def test_a_level_is_a_probability(level):
    with pytest.raises(ValueError, match="significance"):
        as_significance(level)
