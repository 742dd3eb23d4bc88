import numpy as np
import pytest

from weighin.stats.survival import (
    compute_breslow_targets,
    compute_concordance_index,
    compute_cox_loss,
    compute_martingale_residuals,
)

TIMES_AND_EVENTS = np.array([[1, 1], [2, 0], [3, 1], [4, 1]], float)
LOG_RISKS = np.array([0.7, -0.2, 0.1, 0.4])


def test_zero_log_risks_give_the_nelson_aalen_estimate():
    cumulative_hazards = compute_breslow_targets(TIMES_AND_EVENTS, np.zeros(4))[:, 1]
    np.testing.assert_allclose(cumulative_hazards, [1 / 4, 1 / 4, 3 / 4, 7 / 4])


def test_cox_loss_sums_to_the_negative_partial_log_likelihood_plus_the_event_count():
    targets = compute_breslow_targets(TIMES_AND_EVENTS, LOG_RISKS)
    expected = sum(1 + np.logaddexp.reduce(LOG_RISKS[row:]) - LOG_RISKS[row] for row in (0, 2, 3))
    assert compute_cox_loss(targets, LOG_RISKS).sum() == pytest.approx(expected)
    assert compute_martingale_residuals(targets, LOG_RISKS).sum() == pytest.approx(0)


def test_concordance_counts_only_comparable_pairs():
    assert compute_concordance_index(TIMES_AND_EVENTS, LOG_RISKS) == 3 / 4
    assert compute_concordance_index(TIMES_AND_EVENTS, np.zeros(4)) == 1 / 2
