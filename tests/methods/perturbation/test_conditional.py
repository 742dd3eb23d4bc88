import numpy as np
import pandas as pd
import pytest
from support import add_noise, make_linear_network, sample_normal

import weighin as wi

MIXING_MATRIX = np.array([[1, 0.8, 0], [0, 0.6, 0], [0, 0, 2]])
X = sample_normal(6000, 3) @ MIXING_MATRIX
COEFFICIENTS = np.array([1, -2, 0.5])
MODEL = make_linear_network(*COEFFICIENTS)
Y = add_noise(X @ COEFFICIENTS)


def test_values_match_closed_form():
    conditional_variances = 1 / np.diag(np.linalg.inv(MIXING_MATRIX.T @ MIXING_MATRIX))
    expected = 2 * COEFFICIENTS**2 * conditional_variances
    np.testing.assert_allclose(wi.conditional(MODEL, X, Y).values, expected, rtol=0.06)


@pytest.mark.parametrize(
    "derive", [lambda a, b: a, lambda a, b: (a * a - 1) / 2**0.5, lambda a, b: a * b]
)
def test_redundant_feature_is_not_significant(derive):
    a, b, noise = sample_normal(2000, 3).T
    data = np.c_[a, b, 0.9 * derive(a, b) + 0.44 * noise]
    y = add_noise(a + b + derive(a, b))

    def predict(X):
        return X[:, 0] + X[:, 1] + 0.5 * derive(X[:, 0], X[:, 1]) + 0.5 * X[:, 2]

    assert wi.permutation(predict, data, y).matters[2]
    assert wi.conditional(predict, data, y).matters.tolist() == [True, True, False]


def test_resampling_handles_categories_and_uses_only_observed_values():
    x, noise = sample_normal(2000, 2).T
    bands = np.array(["low", "mid", "high"])[np.digitize(x + 0.3 * noise, [-0.5, 0.5])]
    frame = pd.DataFrame({"x": x.round(1), "band": bands})
    frame["other"] = np.where(sample_normal(2000, 1, 5)[:, 0] > 0, "a", "b")

    def predict(rows):
        assert rows.x.isin(frame.x).all()
        band_effect = 0.6 * rows.band.map({"low": -1, "mid": 0, "high": 1})
        return rows.x / 2 + band_effect + (rows.other == "a")

    y = add_noise(x + (frame.other == "a").to_numpy())
    assert wi.permutation(predict, frame, y).matters.all()
    assert wi.conditional(predict, frame, y).matters.tolist() == [True, False, True]


def test_feature_group_is_resampled_jointly():
    result = wi.conditional(MODEL, X, Y, feature_groups={"pair": [0, 1]})
    assert result.values[0] == pytest.approx(2 * (X[:, :2] @ COEFFICIENTS[:2]).var(), rel=0.05)


def test_rows_with_zero_weight_do_not_affect_verdicts():
    a, noise = sample_normal(3000, 2).T
    is_weighted = np.arange(3000) % 2 == 0
    X = np.column_stack([a, np.where(is_weighted, a, 3 * np.sin(3 * a)) + 0.3 * noise])
    model = make_linear_network(2, 1)
    y = add_noise(model.predict(X)[:, 0])
    result = wi.conditional(model, X, y, sample_weight=1.0 * is_weighted)
    expected = wi.conditional(model, X[is_weighted], y[is_weighted])
    assert list(result.matters) == list(expected.matters) == [True, True]
    np.testing.assert_allclose(result.values, expected.values, rtol=0.1)
