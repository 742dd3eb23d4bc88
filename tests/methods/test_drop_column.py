import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import (
    add_noise,
    has_note,
    make_linear_network,
    raises_code,
    sample_labels,
    sample_normal,
)

import weighin as wi
from weighin.methods.drop_column import estimate_drop_column
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_context


def test_drop_column_matches_closed_form():
    mixing, coefficients = np.array([[1, 0.8, 0], [0, 0.6, 0], [0, 0, 2]]), np.array([1, -2, 0.5])
    X = sample_normal(6000, 3) @ mixing
    conditional_variances = 1 / np.diag(np.linalg.inv(mixing.T @ mixing))
    result = wi.drop_column(LinearRegression(), X, add_noise(X @ coefficients))
    np.testing.assert_allclose(result.values, coefficients**2 * conditional_variances, rtol=0.06)
    assert result.matters.all()


def test_training_variance_is_not_significant():
    X = pd.DataFrame(sample_normal(300, 1), columns=["x"]).assign(
        **{f"c{i}": 1.0 for i in range(6)}
    )
    result = wi.drop_column(None, X, add_noise(X.x.to_numpy()))
    assert result.matters.tolist() == [True] + [False] * 6
    assert result.values[1:].all()  # the fits do differ


def test_drop_column_supports_classifier_and_feature_groups():
    X = sample_normal(500, 3)
    y = np.array(["a", "b"])[sample_labels(expit(3 * X[:, :1]))]
    model = make_pipeline(StandardScaler(), LogisticRegression())
    result = wi.drop_column(model, X, y, feature_groups={"g": [0, 2]}, scoring="accuracy")
    assert (result.features, result.matters.tolist()) == (("g", "x1"), [True, False])
    assert not hasattr(model[-1], "coef_")


def test_segments_score_their_own_held_out_rows():
    labels = np.array(["a", "b"])[np.arange(4000) % 2]
    X = sample_normal(4000, 2)
    X[labels == "b", 0] *= 2
    y = add_noise(X.sum(axis=1))
    result = wi.drop_column(LinearRegression(), X, y, by=labels)
    np.testing.assert_array_equal(result.values, wi.drop_column(LinearRegression(), X, y).values)
    np.testing.assert_allclose(result.segments["a"].values, [1, 1], rtol=0.12)
    np.testing.assert_allclose(result.segments["b"].values, [4, 1], rtol=0.12)
    assert [segment.rows for segment in result.segments.values()] == [2000, 2000]
    assert all(segment.matters.all() for segment in result.segments.values())


def test_segment_uses_only_folds_that_contain_it():
    X = sample_normal(1000, 2)
    labels = np.repeat(["one_fold", "four_folds"], [200, 800])
    result = wi.drop_column(LinearRegression(), X, add_noise(X.sum(axis=1)), by=labels, cv=KFold(5))
    assert result.segments["four_folds"].matters.all()
    np.testing.assert_allclose(result.segments["one_fold"].values, 1, rtol=0.4)
    assert np.isnan(result.segments["one_fold"].low).all()
    assert has_note(result, "no_segment_intervals", "one_fold")


def test_trained_model_raises():
    X = sample_normal(50, 2)
    context = prepare_context(make_linear_network(1, 1), X, X.sum(axis=1), Options())
    with raises_code("training_required"):
        estimate_drop_column(context)


def test_segment_auc_ignores_folds_with_single_class():
    X = sample_normal(300, 2)
    y, rows = X[:, 0] > 0, np.arange(300)
    is_member = (rows < 200) | y  # only positive rows in the last fold
    result = wi.drop_column(
        LogisticRegression(), X, y, cv=KFold(3), scoring="roc_auc", by=is_member, n_jobs=1
    )
    segment = result.segments[True]
    assert segment.baseline > 0.99
    np.testing.assert_allclose(segment.values, segment.by_model[:, :2].mean(axis=1))


def test_drop_column_detects_a_dominant_skewed_feature():
    for seed in range(5):
        features = sample_normal(600, 6, seed)
        features[:, 0] = np.exp(2 * features[:, 0])
        y = add_noise(features[:, 0], scale=1)
        assert wi.drop_column(LinearRegression(), features, y).matters[0]
