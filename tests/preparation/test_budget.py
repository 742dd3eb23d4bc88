"""Preparation and the back ends count every prediction, and keep to a budget."""

import re

import dask.array as da
import numpy as np
import pytest
import torch

import weighin as wi
from weighin.core.prediction_meter import open_meter
from weighin.preparation.budget import require_predictions
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_context

X = np.random.default_rng(0).normal(size=(3000, 4))
X[:, 3] = X[:, 3] > 0
y = X @ [3, 2, 0, 1] + np.random.default_rng(1).normal(size=len(X))


class CountingFunction:
    def __init__(self):
        self.batch_sizes = []

    def __call__(self, rows):
        self.batch_sizes.append(len(rows))
        return rows @ [3.0, 2, 0, 1]


def create_module():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))


def parse_min_budget(error):
    assert error.code == "budget_too_small"
    return int(re.search(r"at least ([\d,]+)", str(error))[1].replace(",", ""))


@pytest.mark.parametrize("model_count", [1, 2])
@pytest.mark.parametrize("method", [wi.sobol, wi.sensitivity])
def test_count_equals_rows_that_functions_predicted(method, model_count):
    functions = [CountingFunction() for _ in range(model_count)]
    result = method(functions if model_count > 1 else functions[0], X)
    assert result.n_predictions == sum(sum(function.batch_sizes) for function in functions)


def test_dask_workers_report_their_counts():
    batch_sizes = []

    def predict(rows):
        batch_sizes.append(len(rows))
        return rows[:, 0]

    result = wi.sobol(predict, da.from_array(np.vstack([X, -X]), chunks=(2000, 4)))
    assert result.n_predictions == sum(batch_sizes)


def test_dask_input_with_small_budget_uses_sample():
    rows = np.random.default_rng(2).normal(size=(30_000, 4))
    function = CountingFunction()
    result = wi.sensitivity(function, da.from_array(rows, chunks=(10_000, 4)), budget=20_000)
    assert result.n_predictions == sum(function.batch_sizes) <= 20_000
    assert "dask_rows_subsampled" in [note.code for note in result.notes]


@pytest.mark.parametrize("create_model", [CountingFunction, create_module])
def test_preparation_cost_is_small_and_loading_costs_one_prediction_per_row(create_model):
    with open_meter(10_000) as meter:
        context = prepare_context(create_model(), X, y, Options())
        preparation_count = meter.count
        context.predict(context.sample.head(100))
    assert preparation_count < 700
    assert meter.count == preparation_count + 100


def test_size_checks_do_not_consume_planned_predictions():
    with open_meter(3000) as meter:
        context = prepare_context(CountingFunction(), X, y, Options())
        with open_meter(meter.remaining_predictions) as share:
            context.predict(context.sample.head(int(share.remaining_predictions)))
    assert meter.remaining_predictions == 0
    assert meter.count <= 3000


def test_min_budget_includes_earlier_predictions_of_the_call():
    with open_meter(100) as meter:
        meter.charge(60)
        require_predictions(40)
        with open_meter(30), pytest.raises(wi.WeighinError) as raised:
            require_predictions(50)
    assert parse_min_budget(raised.value) == 110


@pytest.mark.parametrize("budget", [1, 200])
def test_budget_below_preparation_names_a_sufficient_one(budget):
    function = CountingFunction()
    with pytest.raises(wi.WeighinError) as raised:
        wi.sensitivity(function, X, budget=budget)
    assert sum(function.batch_sizes) <= budget
    min_budget = parse_min_budget(raised.value)
    assert wi.sensitivity(function, X, budget=min_budget).n_predictions <= min_budget


def test_deferred_verification_finds_a_single_deviating_row():
    def shift_rare_row(module, inputs, outputs):
        is_rare = (inputs[0].numpy() == X[1234].astype(np.float32)).all(axis=1)
        outputs.numpy()[is_rare] += 5

    module = create_module()
    with open_meter(10_000):
        context = prepare_context(module, X, y, Options())
        assert context.model.network is not None
        reference = context.model.deferred_verification.reference
        reference.adapter.runner.module.register_forward_hook(shift_rare_row)
        predictions = context.predict(context.select_rows(np.array([1233, 1234])))
    expected = module(torch.tensor(X[1233:1235], dtype=torch.float32)).detach().numpy()
    np.testing.assert_allclose(predictions - expected, [[0], [5]], atol=1e-5)
