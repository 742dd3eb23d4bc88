"""Shorter runs of the false discovery simulations in benchmarks/."""

import pytest

from benchmarks import false_discoveries

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "trial_count"),
    [
        ("permutation, 3 informative of 23", 100),
        ("conditional, square dependence", 30),
        ("conditional, linear, binned", 30),
        ("study, 3 folds, no probe", 12),
    ],
)
def test_error_rates_on_null_features_are_controlled(name, trial_count):
    rates = false_discoveries.simulate_case(name, trial_count)
    assert rates.false_positive_rate <= 0.06
    assert rates.false_discovery_rate <= 0.05
    assert rates.power > 0.3
