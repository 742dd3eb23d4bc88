import re
import time

import numpy as np
import pytest
from support import has_note, make_linear_network, raises_code, sample_normal

import weighin as wi
from weighin.methods.perturbation.stages import (
    MonteCarloErrors,
    RowCost,
    Stage,
    StageSchedule,
    flag_undecided,
)

COEFFICIENTS = np.r_[np.linspace(2, 1, 10), np.linspace(0.5, 0, 50)]
SCHEDULE = StageSchedule(
    default=Stage(1000, 5),
    max_subset_row_count=1000,
    is_repeat_count_fixed=False,
    can_exceed_default=False,
)


def make_table(seed, row_count=1000):
    samples = sample_normal(row_count, 61, seed)
    return samples[:, :60], samples[:, :60] @ COEFFICIENTS + samples[:, 60]


class FailingModel:
    def __init__(self, max_row_count, error):
        self.remaining_count, self.error = max_row_count, error

    def __call__(self, X):
        self.remaining_count -= len(X)
        if self.remaining_count < 0:
            raise self.error
        return X @ COEFFICIENTS


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (2100, Stage(100, 2)),
        (30_999, Stage(1000, 2)),
        (31_000, Stage(1000, 3)),
        (1e9, Stage(1000, 5)),
    ],
)
def test_rows_grow_before_repeats(limit, expected):
    assert SCHEDULE.find_stage(RowCost(fixed=1, per_repeat=10), limit) == expected


def test_only_values_near_the_boundary_are_undecided():
    values, errors = np.array([9.0, 5.1, 5.0, 1.0, 0.0, 0.0]), np.full(6, 0.2)
    undecided = flag_undecided(values, MonteCarloErrors(errors, errors), top_k=2)
    assert undecided.tolist() == [False, True, True, False, False, False]


def test_top_k_finds_the_top_ten_with_few_predictions():
    for seed in range(5):
        X, y = make_table(seed)
        result = wi.permutation(make_linear_network(*COEFFICIENTS), X, y, top_k=10)
        assert set(np.argsort(-result.values)[:10]) == set(range(10))
        assert result.n_predictions < 30_000


def test_tolerance_bounds_the_error_and_sets_the_cost():
    (X, y), model = make_table(seed=0, row_count=4000), make_linear_network(*COEFFICIENTS)
    exact = wi.permutation(model, X, y, n_repeats=20).values
    coarse, fine = (wi.permutation(model, X, y, tolerance=value) for value in (0.2, 0.02))
    assert np.abs(coarse.values - exact).max() < 3 * 0.2 * exact.max()
    assert np.abs(fine.values - exact).max() < 3 * 0.02 * exact.max()
    assert 5 * coarse.n_predictions < fine.n_predictions


@pytest.mark.parametrize("options", [{"budget": 10**8}, {"timeout": 3600}])
def test_generous_limits_give_the_default_result(options):
    (X, y), model = make_table(seed=0, row_count=300), make_linear_network(*COEFFICIENTS)
    result = wi.permutation(model, X, y, **options)
    np.testing.assert_array_equal(result.values, wi.permutation(model, X, y).values)
    assert not has_note(result, "sampling_stopped")


def test_timeout_returns_every_feature(monkeypatch):
    clock = [time.monotonic()]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def predict_slowly(X):
        clock[0] += 1e-3 * len(X)
        return X @ COEFFICIENTS

    start_time = clock[0]
    result = wi.permutation(predict_slowly, *make_table(seed=0), timeout=60)
    assert 30 < clock[0] - start_time <= 60
    assert has_note(result, "sampling_stopped")
    np.testing.assert_allclose(result.values, 2 * COEFFICIENTS**2, atol=2.5)


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_interruption_keeps_the_finished_features(scoring):
    X, y = make_table(seed=0)
    with pytest.raises(KeyboardInterrupt) as caught:
        wi.permutation(FailingModel(160_000, KeyboardInterrupt()), X, y, scoring=scoring)
    partial = caught.value.partial_result
    complete = wi.permutation(lambda X: X @ COEFFICIENTS, X, y, scoring=scoring)
    np.testing.assert_allclose(partial.low[:20], complete.low[:20])
    assert np.isnan(partial.values[40:]).all()


def test_model_error_keeps_the_finished_batches():
    X, y = make_table(seed=0, row_count=20_000)
    with raises_code("prediction_failed") as caught:
        wi.permutation(FailingModel(2_500_000, RuntimeError()), X, y)
    partial = caught.value.partial_result
    assert partial.rows == 10_000
    np.testing.assert_allclose(partial.values, 2 * COEFFICIENTS**2, atol=0.4)


def test_screened_interactions_fit_their_minimum_budget():
    X = sample_normal(1000, 25)

    def predict(X):
        return X[:, 0] + X[:, 1] * X[:, 2]

    with raises_code("budget_too_small") as caught:
        wi.interactions(predict, X, budget=800)
    budget = int(re.search(r"at least ([\d,]+)", str(caught.value))[1].replace(",", ""))
    result = wi.interactions(predict, X, budget=budget)
    assert result.n_predictions <= budget
    assert result.ranking[0] == "x1 × x2"
