import numpy as np
import pytest
from support import sample_normal

from weighin.stats.intervals import STORED_UNIT_COUNT
from weighin.stats.rank_intervals import compute_rank_intervals


@pytest.mark.parametrize("feature_count", [3, 300, 6000])
def test_only_tied_features_share_ranks(feature_count):
    values = -np.arange(feature_count, dtype=float)
    values[-1] = values[-2]
    influence = sample_normal(feature_count, STORED_UNIT_COUNT) / 1000
    unit_fractions = np.full(STORED_UNIT_COUNT, 1 / STORED_UNIT_COUNT)
    low, high = compute_rank_intervals(values, influence, unit_fractions)
    distinct_ranks = list(range(1, feature_count - 1))
    assert low.tolist() == distinct_ranks + [feature_count - 1] * 2
    assert high.tolist() == distinct_ranks + [feature_count] * 2


def test_intervals_of_many_features_cover_true_ranks():
    true_values = -0.3 * np.arange(2000)
    influence = sample_normal(2000, STORED_UNIT_COUNT) / np.sqrt(STORED_UNIT_COUNT)
    values = true_values + sample_normal(2000, 1, seed=1)[:, 0]
    unit_fractions = np.full(STORED_UNIT_COUNT, 1 / STORED_UNIT_COUNT)
    low, high = compute_rank_intervals(values, influence, unit_fractions)
    true_ranks = np.arange(1, 2001)
    assert ((low <= true_ranks) & (true_ranks <= high)).all()
    assert (high - low).max() < 120
