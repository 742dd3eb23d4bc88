"""Evaluate scikit-learn scorers on stub estimators that return precomputed predictions."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, make_scorer

from weighin.core.arrays import Array, FloatArray
from weighin.core.target_types import TargetType
from weighin.metrics.base import OpaqueMetric
from weighin.metrics.builtin import MIN_CLASS_COUNT, predict_classes
from weighin.metrics.output_spec import OutputSpec, Response
from weighin.metrics.scoring import Scoring, requires_classes
from weighin.metrics.scoring_functions import wrap_scoring_errors

type Scorer = Any  # scorer(estimator, X, y), possibly with the attributes that `make_scorer` sets

_RESPONSE_BY_METHOD = {
    "predict": Response.DECISIONS,
    "predict_proba": Response.PROBABILITIES,
    "decision_function": Response.MARGINS,
}
# These are undefined if `y` is constant, where scikit-learn returns 0 or 1.
_RELATIVE_SCORE_FUNCTIONS = (
    metrics.average_precision_score,
    metrics.cohen_kappa_score,
    metrics.d2_absolute_error_score,
    metrics.d2_log_loss_score,
    metrics.explained_variance_score,
    metrics.matthews_corrcoef,
    metrics.r2_score,
)


class _PlaceholderInput:
    """Replaces `X`. It has only a length, so a scorer that reads its values fails."""

    def __init__(self, row_count: int) -> None:
        self.shape = (row_count,)

    def __len__(self) -> int:
        return self.shape[0]


class _StubRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    predictions: FloatArray

    def decode_targets(self, values: FloatArray) -> Array:
        return values[:, 0] if values.shape[1] == 1 else values

    def predict(self, X: _PlaceholderInput) -> Array:
        return self.decode_targets(self.predictions)


class _StubClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    target_type: TargetType
    predictions: FloatArray
    classes_: Array

    def decode_targets(self, values: FloatArray) -> Array:
        indicators = predict_classes(values, self.target_type == TargetType.MULTICLASS).astype(int)
        if self.target_type == TargetType.MULTILABEL:
            return np.asarray(indicators)
        class_indices = indicators[:, 0] if self._is_binary else indicators.argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def predict(self, X: _PlaceholderInput) -> Array:
        return self.decode_targets(self.predictions)

    def predict_proba(self, X: _PlaceholderInput) -> FloatArray:
        probabilities = self.predictions
        return np.hstack([1 - probabilities, probabilities]) if self._is_binary else probabilities

    @property
    def _is_binary(self) -> bool:
        return self.target_type == TargetType.BINARY


class _StubMarginClassifier(_StubClassifier):
    def decision_function(self, X: _PlaceholderInput) -> FloatArray:
        return self.predictions[:, 0] if self._is_binary else self.predictions


class _MethodRecorder(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Records the first prediction method that a scorer calls."""

    classes_ = np.arange(2)
    called_method = "predict_proba"

    def __getattr__(self, name: str) -> Callable[[_PlaceholderInput], NoReturn]:
        if name not in _RESPONSE_BY_METHOD:
            raise AttributeError(name)

        def record_call(X: _PlaceholderInput) -> NoReturn:
            self.called_method = name
            raise InterruptedError

        record_call.__name__ = name
        return record_call


@dataclass(frozen=True, eq=False)
class _ScorerFunction:
    scorer: Scorer
    sign: int  # undoes the negation of a loss
    stub_type: type[_StubRegressor | _StubClassifier]
    target_type: TargetType
    classes: Array

    def __call__(
        self, y_true: FloatArray, predictions: FloatArray, weights: FloatArray | None
    ) -> float:
        is_relative = getattr(self.scorer, "_score_func", None) in _RELATIVE_SCORE_FUNCTIONS
        if is_relative and (y_true == y_true[0]).all():
            return np.nan
        estimator = self.stub_type()
        estimator.target_type = self.target_type
        estimator.predictions = predictions
        estimator.classes_ = self.classes
        keywords = {} if weights is None else {"sample_weight": weights}
        with wrap_scoring_errors():
            X, y = _PlaceholderInput(len(y_true)), estimator.decode_targets(y_true)
            score: float = self.sign * self.scorer(estimator, X, y, **keywords)
        return score


def detect_scorer_response(scoring: Scoring) -> Response:
    recorder, scorer = _MethodRecorder(), get_scorer(scoring)
    declared_methods = getattr(scorer, "_response_method", None)
    if declared_methods is None:
        with suppress(Exception):
            scorer(recorder, _PlaceholderInput(2), recorder.classes_)
    return _RESPONSE_BY_METHOD[np.atleast_1d(declared_methods or recorder.called_method)[0]]


def wrap_scorer(
    scoring: Scoring, spec: OutputSpec, target_type: TargetType, y_true: FloatArray
) -> OpaqueMetric:
    """Convert a scorer or its name. `target_type` is binary if `spec` selects one class."""
    scorer = get_scorer(scoring)
    uses_decisions = detect_scorer_response(scoring) == Response.DECISIONS
    classes = _choose_class_labels(scoring, spec, target_type, y_true.shape[1])
    sign, function = getattr(scorer, "_sign", 1), getattr(scorer, "_score_func", scorer)
    if (
        target_type == TargetType.MULTICLASS
        and not uses_decisions
        and not y_true.any(axis=0).all()  # the scorer cannot infer an absent class from `y`
        and "labels" in inspect.signature(function).parameters
    ):
        keywords = scorer._kwargs | {"response_method": scorer._response_method, "labels": classes}
        scorer = make_scorer(function, greater_is_better=sign > 0, **keywords)
    name = scoring if isinstance(scoring, str) else getattr(function, "__name__", "score")
    metric = OpaqueMetric(
        name=name.removeprefix("neg_").replace("_", " "),
        score_function=_ScorerFunction(scorer, sign, _get_stub_type(spec), target_type, classes),
        higher_is_better=sign > 0,
    )
    if not spec.is_classification:
        return metric
    return replace(
        metric,
        min_class_count=MIN_CLASS_COUNT,
        is_discrete=True,
        uses_ranks_only=not uses_decisions,
    )


def _get_stub_type(spec: OutputSpec) -> type[_StubRegressor | _StubClassifier]:
    if not spec.is_classification:
        return _StubRegressor
    return _StubMarginClassifier if spec.response == Response.MARGINS else _StubClassifier


def _choose_class_labels(
    scoring: Scoring, spec: OutputSpec, target_type: TargetType, column_count: int
) -> Array:
    """Return the model's labels if the scorer accepts them, or else class indices."""
    # A named binary scorer requires the label 1. With indices, the last class is positive.
    lacks_positive_label = (
        target_type == TargetType.BINARY and 1 not in spec.labels and requires_classes(scoring)
    )
    rejects_labels = isinstance(scoring, str) and (
        lacks_positive_label or isinstance(spec.labels[0], str)
    )
    if spec.selected_index is None and target_type.has_exclusive_classes and not rejects_labels:
        return np.array(spec.labels)
    return np.arange(max(column_count, 2))
