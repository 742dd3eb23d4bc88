import numpy as np
import pytest
from support import sample_normal

from weighin.core.target_types import TargetType
from weighin.stats.survival import compute_concordance_index
from weighin.training.losses import compute_loss_gradients, compute_losses

TIMES = np.random.default_rng(0).integers(8, size=30).astype(float)
Y = np.c_[TIMES, np.arange(30) % 3 > 0]
LOG_RISKS = sample_normal(30, 1)


def compute_negative_partial_log_likelihood(log_risks):
    return sum(
        np.log(np.exp(log_risks[TIMES[row] <= TIMES]).sum()) - log_risks[row, 0]
        for row in np.flatnonzero(Y[:, 1])
    )


def test_cox_loss_equals_the_partial_likelihood_up_to_a_constant():
    offsets = [
        compute_losses(TargetType.SURVIVAL, Y, log_risks).sum()
        - compute_negative_partial_log_likelihood(log_risks)
        for log_risks in (LOG_RISKS, 0 * LOG_RISKS)
    ]
    assert offsets[0] == pytest.approx(offsets[1])


def test_cox_gradient_matches_finite_differences():
    loss = compute_negative_partial_log_likelihood(LOG_RISKS)
    expected = [
        (compute_negative_partial_log_likelihood(LOG_RISKS + 1e-6 * step[:, None]) - loss) / 1e-6
        for step in np.eye(30)
    ]
    actual = compute_loss_gradients(TargetType.SURVIVAL, Y, LOG_RISKS)[:, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_concordance_index_of_a_censored_example():
    times_and_events = np.array([[1, 1], [2, 0], [3, 1], [4, 1]])
    assert compute_concordance_index(times_and_events, np.array([3, 9, 2, 1])) == 0.75
