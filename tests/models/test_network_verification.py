from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from support import (
    assert_same_importance,
    has_note,
    import_framework,
    make_linear_network,
    sample_normal,
)

import weighin as wi
from weighin.models import network_verification, separability
from weighin.models.base import FunctionAdapter, NetworkStructure
from weighin.models.comparison import matches_reference

NETWORK = make_linear_network(1, 1, 0)
X = sample_normal(3000, 3)


def pair_with_network(function):
    """Return an adapter whose tracer has supposedly found that `function` equals `NETWORK`."""
    return FunctionAdapter(function=function, structure=NetworkStructure(network=NETWORK))


@dataclass(frozen=True)
class SingleRowRule:
    trigger: float

    def __call__(self, rows):
        return NETWORK.predict(rows) + 50 * (rows[:, 2:] == self.trigger)


@pytest.fixture(params=[False, True], ids=["one_chunk", "many_chunks"])
def chunk_size(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(network_verification, "_MAX_ACTIVATION_COUNT", 1000)
        monkeypatch.setattr(separability, "_CHUNK_ELEMENT_COUNT", 1000)


@pytest.mark.usefixtures("chunk_size")
@pytest.mark.parametrize("row_index", [1, 1234, 2998])
def test_rule_in_a_single_row_makes_a_black_box(row_index):
    rule = SingleRowRule(X[row_index, 2])
    result = wi.permutation(pair_with_network(rule), X, rule(X))
    assert has_note(result, "network_mismatch")
    assert_same_importance(result, wi.permutation(rule, X, rule(X)))


def test_rule_that_applies_only_to_perturbed_rows_makes_a_black_box():
    def predict(rows):
        is_inconsistent = (rows[:, 0] != rows[:, 2]) & (np.abs(rows) < 1).all(axis=1)
        return NETWORK.predict(rows) + 5 * is_inconsistent[:, None]

    rows = X[:, [0, 1, 0]]
    result = wi.permutation(pair_with_network(predict), rows, predict(rows))
    assert_same_importance(result, wi.permutation(predict, rows, predict(rows)))
    assert result.values[2] > 1


@pytest.mark.usefixtures("chunk_size")
def test_verification_costs_about_one_forward_pass():
    batches = []

    def predict(rows):
        batches.append(rows.copy())
        return NETWORK.predict(rows)

    result = wi.permutation(pair_with_network(predict), X, X[:, 0])
    predicted = np.concatenate(batches)
    assert not has_note(result, "network_mismatch")
    assert set(map(tuple, X)) <= set(map(tuple, predicted))
    assert len(predicted) < 1.2 * len(X)


def test_rule_outside_the_dask_sample_is_detected(monkeypatch):
    dask_array = import_framework("dask.array")
    monkeypatch.setattr("weighin.execution.dask_partitions._SAMPLE_ROW_COUNT_BOUNDS", (50, 50))
    rule = SingleRowRule(X[1234, 2])
    y = rule(X)[:, 0]
    result = wi.permutation(pair_with_network(rule), dask_array.from_array(X, (1000, 3)), y)
    assert result.baseline < 1e-12
    assert result.values[2] == pytest.approx(2 * 50**2 / len(X), rel=0.05)


@pytest.mark.usefixtures("chunk_size")
@pytest.mark.parametrize("row_index", [1, 1234, 2998])
def test_preprocess_that_mixes_columns_in_a_single_row_is_not_cached(row_index):
    def preprocess(rows):
        return rows + 50 * (rows[:, 2:] == X[row_index, 2])

    def predict(rows):
        return NETWORK.predict(preprocess(rows))

    result = wi.permutation(NETWORK, X, predict(X), preprocess=preprocess)
    assert_same_importance(result, wi.permutation(predict, X, predict(X)))


@pytest.mark.usefixtures("chunk_size")
def test_separable_preprocess_with_a_rare_level_keeps_the_network():
    frame = pd.DataFrame({"a": np.sort(X[:, 0]), "b": np.arange(len(X)) % 2, "c": "common"})
    frame.loc[1234, "c"] = "rare"

    def preprocess(rows):
        return np.column_stack([rows["c"] == "rare", rows["b"], rows["a"]]).astype(float)

    weights = wi.garson(NETWORK, frame, preprocess=preprocess).values
    assert weights[0] == 0
    assert (weights[1:] > 0).all()


def test_rounding_error_next_to_a_mostly_constant_output_is_tolerated():
    expected = np.maximum(X[:, :1] - 1, 0)
    expected[0] = 1e-6
    assert matches_reference(expected + 2e-7 * (expected > 0), expected, epsilon=0)
    assert not matches_reference(expected + 1e-3 * (expected > 0), expected, epsilon=0)
