"""Sparse input that is too large to densify must give the same results as a dense array."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, Normalizer
from support import add_noise, assert_same_importance, import_framework, raises_code

import weighin as wi

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
ONE_HOT = np.eye(4)[RNG.integers(4, size=400)]
DENSE = np.c_[RNG.normal(size=(400, 6)) * (RNG.random((400, 6)) < 0.2), ONE_HOT, np.zeros(400)]
Y = add_noise(2 * DENSE[:, 0] - DENSE[:, 1] + DENSE[:, 7])


def make_mlp():
    return MLPRegressor(hidden_layer_sizes=(8,), max_iter=30, random_state=0)


MODEL_AND_TARGET_FACTORIES = {
    "network": lambda: (make_mlp().fit(DENSE, Y), Y),
    "classifier": lambda: (LogisticRegression().fit(DENSE, Y > 0), Y > 0),
    "column_scaler": lambda: (make_pipeline(MaxAbsScaler(), make_mlp()).fit(DENSE, Y), Y),
    "row_normalizer": lambda: (make_pipeline(Normalizer(), make_mlp()).fit(DENSE, Y), Y),
    "ensemble": lambda: ([make_mlp().fit(DENSE, Y), Ridge().fit(DENSE, Y)], Y),
    "function": lambda: (lambda X: np.tanh(X @ np.arange(11.0)), Y),
}


@pytest.fixture(autouse=True)
def disable_densification(monkeypatch):
    monkeypatch.setattr("weighin.data.table_builder.MAX_DENSE_ELEMENT_COUNT", 0)


@pytest.mark.parametrize("sparse_type", [sparse.csr_matrix, sparse.coo_array])
@pytest.mark.parametrize("model_name", MODEL_AND_TARGET_FACTORIES)
def test_importance_matches_dense_input(model_name, sparse_type):
    model, y = MODEL_AND_TARGET_FACTORIES[model_name]()
    X = sparse_type(DENSE)
    for method in (wi.permutation, wi.conditional):
        result = method(model, X, y)
        assert_same_importance(result, method(model, DENSE, y), 1e-6)
        assert "x6..x9" in result.features
        assert result.values[-1] == 0
    assert_same_importance(wi.sensitivity(model, X), wi.sensitivity(model, DENSE), 1e-3)


def test_garson_effects_explain_and_sage_match_dense_input():
    model, X = make_mlp().fit(DENSE, Y), sparse.csr_array(DENSE)
    assert_same_importance(wi.garson(model, X), wi.garson(model, DENSE), 1e-9)
    np.testing.assert_allclose(
        wi.effects(model, X)["x0"].values, wi.effects(model, DENSE)["x0"].values
    )
    assert str(wi.explain(model, X, Y)) == str(wi.explain(model, DENSE, Y))
    assert_same_importance(wi.sage(model, X, Y), wi.sage(model, DENSE, Y), 1e-6)


def test_missing_value_error_names_the_column():
    X = DENSE.copy()
    X[201, 3] = np.nan
    model = make_mlp().fit(DENSE, Y)
    with raises_code("non_finite_input", "x3"):
        wi.permutation(model, sparse.csr_array(X), Y)


def test_drop_column_trains_on_sparse_input():
    result = wi.drop_column(Ridge(), sparse.csr_array(DENSE), Y)
    assert_same_importance(result, wi.drop_column(Ridge(), DENSE, Y), 1e-3)


@pytest.mark.parametrize("activation", ["ReLU", "Softsign"])
def test_torch_model_receives_dense_batches(activation):
    nn = import_framework("torch").nn
    model = nn.Sequential(
        nn.BatchNorm1d(11), nn.Linear(11, 5), getattr(nn, activation)(), nn.Linear(5, 1)
    )
    model[0].running_mean += 0.3
    result = wi.permutation(model, sparse.csc_array(DENSE), Y)
    assert_same_importance(result, wi.permutation(model, DENSE, Y), 1e-3)
