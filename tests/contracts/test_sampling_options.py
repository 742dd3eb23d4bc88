"""Every sampling method, and `explain`, respects the sampling options and reports its cost."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import pytest

import weighin as wi
from weighin.core.method_registry import METHODS, Requirement
from weighin.core.prediction_meter import BudgetExhausted

FUNCTION_NAMES = [*(name for name, spec in METHODS.items() if spec.is_sampled), "explain"]
ADAPTIVE_NAMES = [name for name in FUNCTION_NAMES if name != "effects"]
COEFFICIENTS = np.array([3.0, 2.0, 0.5, 0.2, 0.0])
NETWORK = wi.Network.from_weights(
    [np.random.default_rng(0).normal(size=(5, 8)) * COEFFICIENTS[:, None], np.ones(8)],
    activation="tanh",
)


@dataclass
class CountingModel:
    """Raises `error` on every call once it has predicted `max_row_count` rows."""

    max_row_count: float = np.inf
    error: type[BaseException] = KeyboardInterrupt
    row_count: int = 0

    def __call__(self, X: np.ndarray) -> np.ndarray:
        if self.row_count >= self.max_row_count:
            raise self.error
        self.row_count += len(X)
        return predict(X)


def predict(X: np.ndarray) -> np.ndarray:
    return X @ COEFFICIENTS + X[:, 0] * X[:, 1]


def call_function(name: str, model: Any, row_count: int = 600, **options: Any) -> Any:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, len(COEFFICIENTS)))
    has_targets = name == "explain" or METHODS[name].requirement == Requirement.TARGETS
    arguments = (X, predict(X) + rng.normal(size=row_count)) if has_targets else (X,)
    if name == "shapley":
        arguments, options = (X[: row_count // 20],), {"background": X[:50], **options}
    return getattr(wi, name)(model, *arguments, **options)


def get_stated_budget(call: Callable[[int], Any], budget: int) -> int:
    with pytest.raises(wi.WeighinError) as caught:
        call(budget)
    assert caught.value.code == "budget_too_small"
    assert caught.value.partial_result is None
    match = re.search(r"at least ([\d,]+)", str(caught.value))
    assert match
    return int(match[1].replace(",", ""))


def find_min_budget(call: Callable[[int], Any]) -> int:
    """Until the budget covers the preparation, the error states only a general bound."""
    for budget in count(100, 100):
        with pytest.raises(wi.WeighinError) as caught:
            call(budget)
        if not isinstance(caught.value.__context__, BudgetExhausted):
            break
    return get_stated_budget(call, budget)


def get_note_codes(result: Any) -> set[str]:
    return {note.code for note in result.notes}


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_n_predictions_equals_the_rows_that_the_model_received(name):
    model = CountingModel()
    assert call_function(name, model).n_predictions == model.row_count


@pytest.mark.parametrize("member_count", [1, 2])
@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_budget_is_never_exceeded_from_the_stated_minimum_upward(name, member_count):
    def call(budget: int) -> None:
        models = [CountingModel() for _ in range(member_count)]
        try:
            result = call_function(name, models if member_count > 1 else models[0], budget=budget)
        finally:
            assert sum(model.row_count for model in models) <= budget
        assert result.n_predictions == sum(model.row_count for model in models)
        assert np.isfinite(result.to_frame().select_dtypes(float)).any(axis=None)

    min_budget = find_min_budget(call)
    for factor in (1, 1.3, 2, 5):
        call(int(factor * min_budget))


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_budget_is_never_exceeded_by_a_traced_model(name):
    min_budget = find_min_budget(lambda budget: call_function(name, NETWORK, budget=budget))
    for budget in (min_budget, 3 * min_budget):
        assert 0 < call_function(name, NETWORK, budget=budget).n_predictions <= budget


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_budget_below_the_cost_of_preparation_states_a_sufficient_one(name):
    budget = get_stated_budget(lambda budget: call_function(name, predict, budget=budget), 1)
    assert call_function(name, predict, budget=budget).n_predictions <= budget


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_expired_timeout_returns_a_first_estimate(name):
    result = call_function(name, predict, row_count=3000, timeout=0)
    assert result.n_predictions < call_function(name, predict, row_count=3000).n_predictions
    assert repr(result)


@pytest.mark.parametrize("option", [{"tolerance": 0.5}, {"top_k": 2}], ids=str)
@pytest.mark.parametrize("name", sorted(set(ADAPTIVE_NAMES) - {"shapley", "interactions"}))
def test_stopping_option_saves_predictions_and_finds_the_top_features(name, option):
    result = call_function(name, predict, row_count=3000, **option)
    assert result.n_predictions < call_function(name, predict, row_count=3000).n_predictions
    importance = result.primary_result if name == "explain" else result
    assert set(importance.ranking[:2]) == {"x0", "x1"}


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_interruption_attaches_a_partial_result(name, error, tmp_path):
    complete = call_function(name, predict, row_count=20_000)
    model = CountingModel(0.8 * complete.n_predictions, error)
    with pytest.raises((error, wi.WeighinError)) as caught:
        call_function(name, model, row_count=20_000)
    result = caught.value.partial_result
    assert type(result) is type(complete)
    assert "partial_result" in get_note_codes(result)
    assert result.n_predictions >= model.row_count
    assert "partial result" in repr(result)
    result.save(tmp_path / "partial.json")
    assert wi.load(tmp_path / "partial.json").n_predictions == result.n_predictions


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_interruption_during_preparation_has_no_partial_result(name):
    with pytest.raises(KeyboardInterrupt) as caught:
        call_function(name, CountingModel(max_row_count=0))
    assert caught.value.partial_result is None


def test_explain_omits_default_methods_that_do_not_fit():
    budget = find_min_budget(lambda budget: call_function("explain", predict, budget=budget))
    report = call_function("explain", predict, budget=budget)
    assert list(report) == report.settings["methods"] == ["permutation"]
    assert report.effects is None
    assert "omitted_for_limit" in get_note_codes(report)


def test_explain_runs_every_requested_method_at_the_stated_minimum():
    methods = ["sobol", "sage", "sensitivity", "shapley", "interactions", "effects"]

    def call(budget: int) -> Any:
        return call_function("explain", predict, methods=methods, budget=budget)

    report = call(budget := find_min_budget(call))
    assert list(report) == methods[:4]
    assert report.interactions is not None
    assert report.effects is not None
    assert sum(result.n_predictions for result in report.values()) < report.n_predictions <= budget


def test_explain_gives_most_of_the_budget_to_the_ranking_method():
    report = call_function("explain", predict, row_count=20_000, budget=100_000)
    assert report["permutation"].n_predictions > 50_000
    assert report.effects is not None


def test_interruption_in_a_member_keeps_the_result_of_the_ensemble():
    complete = call_function("sensitivity", [predict, lambda X: X[:, 4]])
    model = CountingModel(0.4 * complete.n_predictions)
    with pytest.raises(KeyboardInterrupt) as caught:
        call_function("sensitivity", [model, lambda X: X[:, 4]])
    np.testing.assert_array_equal(caught.value.partial_result.values, complete.values)


def test_local_effects_on_few_rows_skip_no_interval():
    X = np.random.default_rng(0).normal(size=(5000, 2))
    X[:, 0] = np.r_[1, 2, 3, np.repeat([0, 4], [2497, 2500])]
    result = wi.effects(lambda X: 2 * X[:, 0], X, budget=4000)
    assert "rows_subsampled" in get_note_codes(result)
    np.testing.assert_allclose(np.diff(result["x0"].values[:, 0]), 2 * np.diff(result["x0"].grid))


@pytest.mark.parametrize(
    "options", [{"kind": "partial_dependence"}, {"kind": "lek"}, {"features": [(0, 1)]}], ids=str
)
def test_every_kind_of_effect_fits_the_stated_minimum(options):
    budget = find_min_budget(
        lambda budget: call_function("effects", predict, budget=budget, **options)
    )
    assert call_function("effects", predict, budget=budget, **options).n_predictions <= budget


def test_saved_result_without_a_count_loads_as_none(request):
    assert wi.load(request.config.rootpath / "tests/samples/report_v2.json").n_predictions is None
