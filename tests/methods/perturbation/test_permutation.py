import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_softmax, softmax
from sklearn import metrics
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import (
    add_noise,
    assert_same_importance,
    has_note,
    make_linear_network,
    raises_code,
    sample_labels,
    sample_normal,
    wrap_as_black_box,
)

import weighin as wi

X = sample_normal(400, 3)
MULTICLASS_MODEL = wi.Network.from_weights([[[2, -2, 0], [0, -1, 2], [0.5, 0, 0]]])
LINEAR_MODEL = make_linear_network(2, -1, 0)
BINARY_LABELS = sample_labels(expit(LINEAR_MODEL.predict(X)))
MULTICLASS_LABELS = sample_labels(softmax(MULTICLASS_MODEL.predict(X), axis=1))
CLASSIFICATION_METRICS = [
    "neg_log_loss", "accuracy", "balanced_accuracy", "f1_macro", "precision_macro", "recall_macro",
    "f1_weighted", "matthews_corrcoef",
]  # fmt: skip
BINARY_METRICS = [
    "roc_auc", "f1", "precision", "recall", "neg_brier_score", "average_precision", "jaccard",
]  # fmt: skip
REGRESSION_METRICS = [
    "r2", "neg_mean_squared_error", "neg_root_mean_squared_error", "neg_mean_absolute_error",
    "neg_median_absolute_error", "explained_variance",
]  # fmt: skip


def test_values_match_closed_form_for_correlated_features():
    data = sample_normal(30_000, 3) @ [[1, 0.8, 0], [0, 0.6, 0], [0, 0, 3]]
    model = make_linear_network(1, -2, 0.5)
    result = wi.permutation(model, data, add_noise(model.predict(data)))
    expected = 2 * np.array([1, 4, 0.25]) * data.var(axis=0)
    np.testing.assert_allclose(result.values, expected, rtol=0.02)
    np.testing.assert_allclose(result.shuffled, result.baseline + result.values)


def test_exhaustive_repeats_give_exact_mean_over_pairs():
    data, model = X[:30], make_linear_network(1, -2, 0.5)
    result = wi.permutation(model, data, model.predict(data), n_repeats=29)
    np.testing.assert_allclose(result.values, 2 * np.array([1, 4, 0.25]) * data.var(axis=0, ddof=1))


def test_values_match_scikit_learn():
    model = LogisticRegression().fit(X, MULTICLASS_LABELS)
    expected = permutation_importance(
        model, X, MULTICLASS_LABELS, scoring="neg_log_loss", n_repeats=100, random_state=0
    )
    result = wi.permutation(model, X, MULTICLASS_LABELS, n_repeats=399)
    np.testing.assert_allclose(
        result.values * 399 / 400, expected.importances_mean, rtol=0.03, atol=0.002
    )


@pytest.mark.parametrize(
    "encode",
    [
        lambda y: y[:, None],
        lambda y: 2 * y - 1,
        lambda y: y + 1,
        lambda y: y.astype(bool),
        lambda y: y.astype(np.float32),
        lambda y: y.tolist(),
        lambda y: np.eye(2)[y],
        lambda y: np.array(["no", "yes"])[y],
        lambda y: pd.Series(np.array(["no", "yes"])[y], dtype="category"),
        lambda y: pd.Series(y, dtype="Int64", index=y),
    ],
)
def test_binary_label_encoding_does_not_change_values(encode):
    expected = wi.permutation(LINEAR_MODEL, X, BINARY_LABELS)
    log_loss = metrics.log_loss(BINARY_LABELS, expit(LINEAR_MODEL.predict(X)))
    assert expected.baseline == pytest.approx(log_loss)
    assert_same_importance(wi.permutation(LINEAR_MODEL, X, encode(BINARY_LABELS)), expected, 1e-12)


@pytest.mark.parametrize(
    "encode",
    [
        lambda y: y[:, None],
        lambda y: y + 1,
        lambda y: np.eye(3)[y],
        pd.get_dummies,
        lambda y: np.array(list("abc"))[y],
    ],
)
def test_multiclass_label_encoding_does_not_change_values(encode):
    expected = wi.permutation(MULTICLASS_MODEL, X, MULTICLASS_LABELS)
    result = wi.permutation(MULTICLASS_MODEL, X, encode(MULTICLASS_LABELS))
    assert_same_importance(result, expected, 1e-12)


@pytest.mark.parametrize("first_label", [0, 1])
@pytest.mark.parametrize("absent_class", [0, 2])
def test_baseline_is_correct_if_a_class_is_absent(first_label, absent_class):
    row_mask = absent_class != MULTICLASS_LABELS
    data, y = X[row_mask], MULTICLASS_LABELS[row_mask]
    expected = metrics.log_loss(
        y, softmax(MULTICLASS_MODEL.predict(data), axis=1), labels=[0, 1, 2]
    )
    assert wi.permutation(MULTICLASS_MODEL, data, y + first_label).baseline == pytest.approx(
        expected
    )


def test_column_vector_targets_do_not_broadcast():
    y = add_noise(LINEAR_MODEL.predict(X))
    result = wi.permutation(lambda X: LINEAR_MODEL.predict(X)[:, 0], X, y)
    assert_same_importance(result, wi.permutation(LINEAR_MODEL, X, y[:, 0]))


@pytest.mark.parametrize(
    ("network", "y", "transform", "output_kind"),
    [
        (MULTICLASS_MODEL, MULTICLASS_LABELS, lambda z: z, "logits"),
        (MULTICLASS_MODEL, MULTICLASS_LABELS, lambda z: softmax(z, axis=1), "probabilities"),
        (
            MULTICLASS_MODEL,
            MULTICLASS_LABELS,
            lambda z: log_softmax(z, axis=1),
            "log-probabilities",
        ),
        (LINEAR_MODEL, BINARY_LABELS, lambda z: z, "logits"),
        (LINEAR_MODEL, BINARY_LABELS, expit, "probabilities"),
        (LINEAR_MODEL, BINARY_LABELS, lambda z: np.log(expit(z)), "log-probabilities"),
        (LINEAR_MODEL, BINARY_LABELS, lambda z: np.hstack([-z, z]) / 2, "logits"),
        (LINEAR_MODEL, BINARY_LABELS, lambda z: expit(np.hstack([-z, z])), "probabilities"),
    ],
)
def test_output_kind_is_inferred_and_reported(network, y, transform, output_kind):
    result = wi.permutation(lambda X: transform(network.predict(X)), X, y)
    assert_same_importance(result, wi.permutation(network, X, y))
    assert has_note(result, "output_kind_inferred", f" {output_kind}")


def test_output_kind_option_overrides_inference():
    result = wi.permutation(LINEAR_MODEL, X, BINARY_LABELS, output_kind="values")
    expected = np.mean((LINEAR_MODEL.predict(X)[:, 0] - BINARY_LABELS) ** 2)
    assert result.baseline == pytest.approx(expected)


def test_linear_probability_model_is_not_interpreted_as_logits():
    regression = LinearRegression().fit(X, BINARY_LABELS)
    network = wi.Network.from_weights([regression.coef_], [regression.intercept_])
    assert wi.permutation(network, X, BINARY_LABELS).score == "squared error"
    accuracy = wi.permutation(network, X, BINARY_LABELS, scoring="accuracy").baseline
    assert accuracy == pytest.approx(np.mean((regression.predict(X) > 0.5) == BINARY_LABELS))


def test_saturated_float32_probabilities_give_finite_values():
    weights = [np.float32([[200], [-100], [0]])]
    network = wi.Network.from_weights(weights, output_activation="sigmoid")
    assert np.isin(network.predict(X), (0, 1)).mean() > 0.5
    result = wi.permutation(wrap_as_black_box(network), X, BINARY_LABELS)
    assert np.isfinite(result.values).all()
    assert_same_importance(result, wi.permutation(network, X, BINARY_LABELS), 1e-3)


def test_index_with_duplicates_is_not_used_for_alignment():
    index = np.random.default_rng(0).integers(50, size=len(X))
    result = wi.permutation(
        LINEAR_MODEL, pd.DataFrame(X, index), pd.Series(BINARY_LABELS, index[::-1])
    )
    assert_same_importance(result, wi.permutation(LINEAR_MODEL, X, BINARY_LABELS), 1e-12)


def test_rows_sorted_by_a_feature_do_not_bias_values():
    data = sample_normal(40_000, 3)
    data = data[data[:, 0].argsort()]
    result = wi.permutation(LINEAR_MODEL, data, add_noise(LINEAR_MODEL.predict(data)))
    assert result.values[0] == pytest.approx(8 * data[:, 0].var(), rel=0.02)
    assert result.standard_errors[0] == pytest.approx(8 * np.sqrt(2 / 40_000), rel=0.2)


def test_input_is_not_modified_by_a_mutating_or_failing_model():
    def predict_in_place(X):
        X *= 2
        return X[:, 0]

    def fail_after_five_calls(frame):
        next(remaining_calls)
        return frame.iloc[:, 0]

    data, frame, y = X.copy(), pd.DataFrame(X.copy()), add_noise(X[:, 0])
    data.flags.writeable = False
    expected = wi.permutation(lambda X: 2 * X[:, 0], X, y)
    assert_same_importance(wi.permutation(predict_in_place, data, y), expected)
    assert_same_importance(wi.permutation(lambda rows: rows.mul(2).iloc[:, 0], frame, y), expected)
    remaining_calls = iter(range(5))
    with raises_code("prediction_failed", "StopIteration"):
        wi.permutation(fail_after_five_calls, frame, y)
    np.testing.assert_array_equal(frame, X)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("scoring", "y"),
    [(name, BINARY_LABELS) for name in CLASSIFICATION_METRICS + BINARY_METRICS]
    + [(name, MULTICLASS_LABELS) for name in [*CLASSIFICATION_METRICS, "roc_auc_ovr"]]
    + [(name, add_noise(MULTICLASS_MODEL.predict(X))) for name in REGRESSION_METRICS],
)
def test_baseline_matches_scikit_learn_scorer(scoring, y, is_weighted):
    model = (LogisticRegression() if y.ndim == 1 else LinearRegression()).fit(X, y)
    weights = np.random.default_rng(0).random(len(X)) if is_weighted else None
    result = wi.permutation(model, X, y, scoring=scoring, sample_weight=weights, n_repeats=3)
    expected = abs(metrics.get_scorer(scoring)(model, X, y, sample_weight=weights))
    assert result.baseline == pytest.approx(expected)
    assert result.values.max() > 0.03
    assert result.higher_is_better != scoring.startswith("neg_")


@pytest.mark.parametrize(
    ("scoring", "builtin_name", "factor"),
    [
        (lambda y, predictions: np.mean((y - predictions) ** 2), "mse", 1),
        (lambda y, predictions: np.sum((y - predictions) ** 2), "mse", len(X)),
        (lambda y, predictions: (y - predictions) ** 2, "mse", 1),
        (metrics.r2_score, "r2", 1),
        (metrics.make_scorer(metrics.mean_absolute_error, greater_is_better=False), "mae", 1),
        (lambda model, X, y: metrics.r2_score(y, model.predict(X)), "r2", 1),
    ],
)
def test_custom_scoring_matches_builtin_metric(scoring, builtin_name, factor):
    y = add_noise(LINEAR_MODEL.predict(X))[:, 0]
    result = wi.permutation(LINEAR_MODEL, X, y, scoring=scoring, n_repeats=10)
    expected = wi.permutation(LINEAR_MODEL, X, y, scoring=builtin_name, n_repeats=10)
    np.testing.assert_allclose(result.values, factor * expected.values, atol=1e-12)
    np.testing.assert_allclose(result.standard_errors, factor * expected.standard_errors, rtol=0.4)


def test_sample_weights_equal_repeated_rows():
    data, model = sample_normal(1500, 3), make_linear_network(1, 2, 0)
    y, counts = add_noise(model.predict(data)), np.where(data[:, 0] > 0.5, 4, 1)
    weighted = wi.permutation(model, data, y, sample_weight=counts, n_repeats=200)
    repeated = wi.permutation(
        model, data.repeat(counts, axis=0), y.repeat(counts, axis=0), n_repeats=200
    )
    assert_same_importance(weighted, repeated, 0.01)


def test_multi_output_values_are_reported_by_output():
    model = wi.Network.from_weights([[[1, 0], [0, 2], [0, 0]]])
    y, variances = pd.DataFrame(model.predict(X), columns=["a", "b"]), X.var(axis=0, ddof=1)
    result = wi.permutation(model, X, y, n_repeats=399)
    expected = [[2 * variances[0], 0], [0, 8 * variances[1]], [0, 0]]
    np.testing.assert_allclose(result.by_output, expected)
    np.testing.assert_allclose(result.values, result.by_output.mean(axis=1))
    selected = wi.permutation(model, X, y, n_repeats=399, output="b")
    np.testing.assert_allclose(selected.values, result.by_output[:, 1])


def test_multilabel_values_are_reported_by_label():
    model = wi.Network.from_weights([[[3, 0], [0, 3], [0, 0]]], output_activation="sigmoid")
    probabilities = model.predict(X)
    y = np.random.default_rng(5).random(probabilities.shape) < probabilities
    result = wi.permutation(model, X, y)
    assert result.baseline == pytest.approx(metrics.log_loss(y.ravel(), probabilities.ravel()))
    assert (result.by_output > 0).tolist() == [[True, False], [False, True], [False, False]]
    assert_same_importance(wi.permutation(lambda X: X @ model.layers[0].weights, X, y), result)


def test_multiclass_by_output_is_the_change_within_each_true_class():
    result = wi.permutation(MULTICLASS_MODEL, X, MULTICLASS_LABELS)
    class_fractions = np.bincount(MULTICLASS_LABELS) / len(X)
    np.testing.assert_allclose(result.by_output @ class_fractions, result.values)
    selected = wi.permutation(MULTICLASS_MODEL, X, MULTICLASS_LABELS, output=2)
    np.testing.assert_allclose(selected.values, result.by_output[:, 2])


def test_significant_features_must_exceed_every_probe():
    model = make_linear_network(3, 1, 2)
    result = wi.permutation(model, X, model.predict(X), probes=["x2"])
    assert result.matters.tolist() == [True, False, False]


def test_opaque_metric_handles_repeats_without_valid_pairs_in_a_segment():
    data, groups = X[:40], np.arange(40) % 2
    options = {"groups": groups, "by": np.arange(40) < 1, "n_repeats": 39}
    y = LINEAR_MODEL.predict(data)[:, 0]
    result = wi.permutation(LINEAR_MODEL, data, y, scoring=metrics.mean_squared_error, **options)
    expected = wi.permutation(LINEAR_MODEL, data, y, **options)
    assert_same_importance(result.segments[True], expected.segments[True])
