"""Shorter runs of the coverage simulations in benchmarks/, with correspondingly wider bounds."""

import numpy as np
import pytest
from support import make_linear_network, sample_normal

import weighin as wi
from benchmarks import coverage

pytestmark = pytest.mark.slow

SMALLEST_CASE_BY_NAME = {case.name: case for case in reversed(coverage.CASES)}


@pytest.mark.parametrize(
    "name",
    [
        "regression",
        "classification",
        "200 repeats",
        "sample weights",
        "groups of 15",
        "ROC AUC",
        "F1",
        "R2",
    ],
)
def test_permutation_intervals_have_nominal_coverage(name):
    rates = coverage.simulate_case(SMALLEST_CASE_BY_NAME[name], trial_count=300)
    assert 0.93 <= rates.coverage.mean() <= 0.98
    assert rates.false_positive_rate <= 0.08


def test_sage_intervals_cover_the_closed_form_values():
    coefficients = np.array([1.5, 0.5])
    model, expected = make_linear_network(*coefficients), coefficients**2
    coverage_flags = []
    for seed in range(150):
        samples = sample_normal(300, 3, seed)
        X, noise = samples[:, :2], samples[:, 2]
        result = wi.sage(model, X, X @ coefficients + noise, random_state=seed)
        coverage_flags.append((result.low <= expected) & (expected <= result.high))
    assert np.mean(coverage_flags) >= 0.93
