"""Scoring functions and framework losses, on targets of any shape."""

import numpy as np
import pytest
from scoring_fixtures import (
    LINEAR_MODEL,
    MULTICLASS_MODEL,
    ROW_COUNT,
    Y_BINARY,
    Y_CONTINUOUS,
    Y_MULTICLASS,
    X,
    compute_pinball_loss,
)
from sklearn import metrics
from support import assert_same_importance, has_note, import_framework, raises_code

import weighin as wi

Y_COUNTS = np.random.default_rng(1).poisson(np.exp(X @ [0.7, 0.3, 0] + 3))
Y_SURVIVAL = np.zeros(ROW_COUNT, [("event", bool), ("time", float)])
Y_SURVIVAL["event"] = np.arange(ROW_COUNT) % 4 > 0
Y_SURVIVAL["time"] = np.exp(-Y_CONTINUOUS)
QUANTILE_MODEL = wi.Network.from_weights([np.outer([2, -1, 0], [1] * 3)], [[-1, 0, 1]])
GAUSSIAN_MODEL = wi.Network.from_weights([[[2, 0], [-1, 0.1], [0, 0]]])
LOG_RATE_MODEL = wi.Network.from_weights([[0.7, 0.3, 0]], [[3]])


def compute_gaussian_losses(y, outputs):
    return outputs[:, 1] + (y - outputs[:, 0]) ** 2 / 2 / np.exp(2 * outputs[:, 1])


def compute_poisson_loss(y, log_rates):
    return np.mean(np.exp(log_rates) - y * log_rates)


def compute_concordance(y, risks):
    is_comparable = (y["time"][:, None] < y["time"]) & y["event"][:, None]
    return (risks[:, None] > risks)[is_comparable].mean()


def compute_reference_changes(model, inputs, y, scoring):
    """Return the mean change in the score over all cyclic shifts of each column."""

    def score_shifted(column, shift):
        shifted = inputs.copy()
        shifted[:, column] = np.roll(inputs[:, column], shift)
        return np.mean(scoring(y, model.predict(shifted).squeeze()))

    return [
        np.mean([score_shifted(column, shift) for shift in range(1, len(inputs))])
        - score_shifted(column, 0)
        for column in range(inputs.shape[1])
    ]


@pytest.mark.parametrize(
    ("model", "y", "scoring", "higher_is_better"),
    [
        (QUANTILE_MODEL, Y_CONTINUOUS, compute_pinball_loss, False),
        (GAUSSIAN_MODEL, Y_CONTINUOUS, compute_gaussian_losses, False),
        (LOG_RATE_MODEL, Y_COUNTS, compute_poisson_loss, False),
        (LINEAR_MODEL, Y_SURVIVAL, compute_concordance, True),
    ],
)
def test_function_matches_reference_with_inferred_direction(model, y, scoring, higher_is_better):
    result = wi.permutation(model, X[:40], y[:40], scoring=scoring, n_repeats=39)
    expected = compute_reference_changes(model, X[:40], y[:40], scoring)
    assert result.higher_is_better == higher_is_better
    # Concordance depends on which other rows are pooled with a row.
    tolerance = 0.01 if scoring is compute_concordance else 1e-9
    sign = -1 if higher_is_better else 1
    np.testing.assert_allclose(sign * result.values, expected, atol=tolerance)
    assert not has_note(result, "below_constant_baseline")


def test_constant_model_requires_explicit_direction():
    model = wi.Network.from_weights([np.zeros((3, 3))])
    options = {"scoring": compute_pinball_loss}
    with raises_code("ambiguous_score_direction", "greater_is_better"):
        wi.permutation(model, X, Y_CONTINUOUS, **options)
    result = wi.permutation(model, X, Y_CONTINUOUS, greater_is_better=True, **options)
    assert result.higher_is_better


def test_function_for_logits_is_not_given_probabilities():
    def compute_logit_losses(y, logits):
        return np.logaddexp(0, logits) - y * logits

    with raises_code("ambiguous_scoring_input", "output_kind='values'", "output_kind='logits'"):
        wi.permutation(LINEAR_MODEL, X, Y_BINARY, scoring=compute_logit_losses)
    # The default n_repeats is higher for a function that does not return row losses.
    expected = wi.permutation(LINEAR_MODEL, X, Y_BINARY, n_repeats=5)
    for options in (
        {"scoring": compute_logit_losses, "output_kind": "values"},
        {"scoring": metrics.log_loss},
    ):
        actual = wi.permutation(LINEAR_MODEL, X, Y_BINARY, n_repeats=5, **options)
        assert_same_importance(actual, expected)


def test_function_with_invalid_result_shape_is_rejected():
    with raises_code("invalid_score_shape", "(3,)"):
        wi.permutation(LINEAR_MODEL, X, Y_CONTINUOUS, scoring=lambda y, predictions: y[:3])


def test_pytorch_losses_receive_raw_outputs():
    torch = import_framework("torch")
    nn = torch.nn
    for model, y, loss, metric_name in [
        (LINEAR_MODEL, Y_CONTINUOUS, nn.MSELoss(), "mse"),
        (LINEAR_MODEL, Y_CONTINUOUS, nn.functional.l1_loss, "mae"),
        (LINEAR_MODEL, Y_BINARY, nn.BCEWithLogitsLoss(), "log_loss"),
        (MULTICLASS_MODEL, Y_MULTICLASS, nn.CrossEntropyLoss(), "log_loss"),
        (MULTICLASS_MODEL, np.eye(3)[Y_MULTICLASS], nn.CrossEntropyLoss(), "log_loss"),
    ]:
        actual = wi.permutation(model, X, y, scoring=loss, n_repeats=3)
        expected = wi.permutation(model, X, y, scoring=metric_name, n_repeats=3)
        assert_same_importance(actual, expected, 1e-3)
        assert getattr(loss, "reduction", "mean") == "mean"
    loss = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 2, 3]))
    logits = torch.tensor(MULTICLASS_MODEL.predict(X)).float()
    result = wi.permutation(MULTICLASS_MODEL, X, Y_MULTICLASS, scoring=loss, n_repeats=2)
    assert result.baseline == pytest.approx(loss(logits, torch.tensor(Y_MULTICLASS)).item())


def test_keras_losses_and_metrics_ignore_and_preserve_their_state():
    keras = import_framework("keras")
    stateful_metric = keras.metrics.MeanAbsoluteError()
    stateful_metric.update_state([0.0], [100.0])
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    options = {"n_repeats": 2, "groups": np.arange(ROW_COUNT) % 5}
    for model, y, scoring, metric_name in [
        (LINEAR_MODEL, Y_CONTINUOUS, stateful_metric, "mae"),
        (LINEAR_MODEL, Y_CONTINUOUS, keras.losses.MeanSquaredError(), "mse"),
        (MULTICLASS_MODEL, Y_MULTICLASS, cross_entropy, "log_loss"),
        (MULTICLASS_MODEL, Y_MULTICLASS, keras.metrics.SparseCategoricalAccuracy(), "accuracy"),
    ]:
        actual = wi.permutation(model, X, y, scoring=scoring, **options)
        expected = wi.permutation(model, X, y, scoring=metric_name, **options)
        assert_same_importance(actual, expected, 1e-3)
    assert float(stateful_metric.result()) == 100
