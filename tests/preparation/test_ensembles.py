import numpy as np
import pytest
from scipy.special import expit
from support import (
    assert_same_importance,
    make_linear_network,
    raises_code,
    sample_labels,
    sample_normal,
)

import weighin as wi

X = sample_normal(800, 5).astype(np.float32)
LOGIT_MODEL = make_linear_network(3, 0, 1, 0, 0)
PROBABILITY_MODEL = wi.Network.from_weights([[0, 2, -1, 0, 0]], output_activation="sigmoid")


def predict_mean_probability(X):
    return (expit(LOGIT_MODEL.predict(X)) + PROBABILITY_MODEL.predict(X)) / 2


@pytest.mark.parametrize(
    ("method", "tolerance"), [(wi.permutation, 1e-9), (wi.conditional, 1e-9), (wi.sage, 0.01)]
)
def test_list_of_models_is_explained_by_mean_prediction(method, tolerance):
    y = sample_labels(predict_mean_probability(X))
    result = method([LOGIT_MODEL, PROBABILITY_MODEL], X, y)
    assert_same_importance(result, method(predict_mean_probability, X, y), tolerance)
    np.testing.assert_allclose(result.by_model[:, 1], method(PROBABILITY_MODEL, X, y).values)


def test_opposite_coefficients_cancel_in_mean_but_not_by_model():
    models = [make_linear_network(1, 1, 0, 0, 0), make_linear_network(1, -1, 0, 0, 0)]
    result = wi.sensitivity(models, X)
    np.testing.assert_allclose(result.values, [X[:, 0].std(), 0, 0, 0, 0], atol=1e-3)
    assert result.by_model[1] == pytest.approx([X[:, 1].std()] * 2)
    assert wi.olden(models).by_model[:2].tolist() == [[1, 1], [1, -1]]
    assert "garson" in wi.explain(models, X, X[:, 0])


def test_incompatible_members_are_rejected():
    with raises_code("incompatible_ensemble_members"):
        wi.sensitivity([LOGIT_MODEL, PROBABILITY_MODEL], X)


def test_empty_list_is_rejected():
    with raises_code("empty_ensemble"):
        wi.sensitivity([], X)
