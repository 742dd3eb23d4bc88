"""Built-in and composite metrics, on the host and on another array library."""

import pickle
from functools import partial

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics
from support import import_framework, sample_labels, sample_normal

from weighin.core.target_types import TargetType
from weighin.metrics.builtin import REGRESSION_METRICS, get_classification_metrics
from weighin.metrics.composite import average_over_steps, combine_head_metrics, rescale_metric

ROW_COUNT = 200
WEIGHTS = 1.0 + np.arange(ROW_COUNT) % 3
PROBABILITIES = softmax(sample_normal(ROW_COUNT, 3), axis=1)
LABELS = sample_labels(PROBABILITIES)
INDICATORS = np.eye(3)[LABELS]
RATES = np.exp(sample_normal(ROW_COUNT, 1))
COUNTS = 1.0 * np.random.default_rng(1).poisson(RATES)
BINARY_METRICS = get_classification_metrics(TargetType.BINARY)
MULTICLASS_METRICS = get_classification_metrics(TargetType.MULTICLASS)
SQUARED_ERROR = REGRESSION_METRICS["neg_mean_squared_error"]


def evaluate_sklearn_metric(name, y, predictions, probabilities=None):
    scorer = metrics.get_scorer(name)
    score = partial(scorer._score_func, sample_weight=WEIGHTS, **scorer._kwargs)
    return score(y, predictions if scorer._response_method == "predict" else probabilities)


@pytest.mark.parametrize("name", REGRESSION_METRICS)
def test_regression_metric_matches_sklearn(name):
    expected = evaluate_sklearn_metric(name, COUNTS[:, 0], RATES[:, 0])
    assert REGRESSION_METRICS[name].evaluate(COUNTS, RATES, WEIGHTS) == pytest.approx(expected)


@pytest.mark.parametrize("name", BINARY_METRICS)
def test_binary_metric_matches_sklearn(name):
    y_true, probabilities = INDICATORS[:, :1], PROBABILITIES[:, :1]
    decisions = 1.0 * (probabilities[:, 0] > 0.5)
    expected = evaluate_sklearn_metric(name, y_true[:, 0], decisions, probabilities[:, 0])
    assert BINARY_METRICS[name].evaluate(y_true, probabilities, WEIGHTS) == pytest.approx(expected)


@pytest.mark.parametrize("name", MULTICLASS_METRICS)
def test_multiclass_metric_matches_sklearn(name):
    expected = evaluate_sklearn_metric(name, LABELS, PROBABILITIES.argmax(axis=1), PROBABILITIES)
    actual = MULTICLASS_METRICS[name].evaluate(INDICATORS, PROBABILITIES, WEIGHTS)
    assert actual == pytest.approx(expected)


def list_device_cases():
    cases = [(metric, COUNTS, RATES) for metric in REGRESSION_METRICS.values()]
    cases += [
        (metric, INDICATORS[:, :1], PROBABILITIES[:, :1]) for metric in BINARY_METRICS.values()
    ]
    cases += [(metric, INDICATORS, PROBABILITIES) for metric in MULTICLASS_METRICS.values()]
    multi_head = combine_head_metrics([SQUARED_ERROR, MULTICLASS_METRICS["neg_log_loss"]], [1, 3])
    head_arrays = np.hstack([COUNTS, INDICATORS]), np.hstack([RATES, PROBABILITIES])
    padded_targets = np.where([False, False, True] & (COUNTS > 1), np.nan, INDICATORS)
    cases += [
        (multi_head, *head_arrays),
        (rescale_metric(multi_head, "relative loss", np.array([2.0, 3.0])), *head_arrays),
        (average_over_steps(SQUARED_ERROR, 3, 0.9), padded_targets, PROBABILITIES),
    ]
    return [pytest.param(*case, id=case[0].name) for case in cases if case[0].is_row_mean]


@pytest.mark.parametrize(("metric", "y_true", "predictions"), list_device_cases())
def test_row_mean_is_picklable_and_accepts_torch_tensors(metric, y_true, predictions):
    torch = import_framework("torch")
    assert not metric.requires_host
    tensors = map(torch.tensor, (y_true, predictions, WEIGHTS))
    actual = pickle.loads(pickle.dumps(metric)).compute_terms(*tensors)
    np.testing.assert_allclose(actual.numpy(), metric.compute_terms(y_true, predictions, WEIGHTS))


def test_composite_requires_host_if_any_component_does():
    metric = combine_head_metrics([SQUARED_ERROR, REGRESSION_METRICS["r2"]], [1, 1])
    assert metric.requires_host
    assert not metric.is_row_mean


def test_sequence_metric_excludes_padded_steps():
    y_true = np.array([[1.0, np.nan], [2.0, 3.0]])
    metric = average_over_steps(SQUARED_ERROR, step_count=2, unpadded_fraction=0.75)
    assert metric.evaluate(y_true, np.zeros((2, 2)), None) == pytest.approx((1 + 4 + 9) / 3)
