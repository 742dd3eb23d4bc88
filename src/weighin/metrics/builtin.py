"""The metrics that weighin computes itself, under their scikit-learn names."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

import numpy as np

from weighin.core.arrays import DeviceArray, FloatArray, get_namespace
from weighin.core.target_types import TargetType
from weighin.metrics import influence, losses
from weighin.metrics.base import RowwiseMetric

MIN_CLASS_COUNT = 30  # for an interval of a metric that counts decisions
_MIN_AUC_CLASS_COUNT = 10


class MetricKind(Enum):
    SQUARED_ERROR = auto()
    ABSOLUTE_ERROR = auto()
    POISSON_DEVIANCE = auto()
    LOG_LOSS = auto()
    BRIER_SCORE = auto()
    ACCURACY = auto()
    RMSE = auto()
    R2 = auto()
    ROC_AUC = auto()
    PRECISION = auto()
    RECALL = auto()
    F1 = auto()


_ROW_MEAN_KINDS = frozenset(
    {
        MetricKind.SQUARED_ERROR,
        MetricKind.ABSOLUTE_ERROR,
        MetricKind.POISSON_DEVIANCE,
        MetricKind.LOG_LOSS,
        MetricKind.BRIER_SCORE,
        MetricKind.ACCURACY,
    }
)
CONFUSION_MATRIX_KINDS = frozenset({MetricKind.PRECISION, MetricKind.RECALL, MetricKind.F1})


@dataclass(frozen=True, eq=False, kw_only=True)
class BuiltinMetric(RowwiseMetric):
    kind: MetricKind
    is_multiclass: bool = False
    includes_negative_class: bool = False  # in the macro average of a binary classifier
    clip: float | None = None  # of the probabilities in log loss; `None` is the default

    @property
    def is_row_mean(self) -> bool:
        return self.kind in _ROW_MEAN_KINDS

    @property
    def requires_host(self) -> bool:
        return not self.is_row_mean

    @property
    def is_default_log_loss(self) -> bool:
        return self.kind == MetricKind.LOG_LOSS and self.clip is None

    @property
    def is_minimized_by_median(self) -> bool:
        return self.kind == MetricKind.ABSOLUTE_ERROR

    def compute_terms(
        self, y_true: DeviceArray, predictions: DeviceArray, weights: DeviceArray | None
    ) -> DeviceArray:
        match self.kind:
            case MetricKind.BRIER_SCORE if self.is_multiclass:
                return losses.compute_multiclass_brier_score(y_true, predictions)
            case MetricKind.SQUARED_ERROR | MetricKind.BRIER_SCORE:
                return losses.compute_squared_error(y_true, predictions)
            case MetricKind.LOG_LOSS:
                clip = self.clip or losses.DEFAULT_CLIP
                if self.is_multiclass:
                    return losses.compute_multiclass_log_loss(y_true, predictions, clip)
                return losses.compute_binary_log_loss(y_true, predictions, clip)
            case MetricKind.ABSOLUTE_ERROR:
                return losses.compute_absolute_error(y_true, predictions)
            case MetricKind.POISSON_DEVIANCE:
                return losses.compute_poisson_deviance(y_true, predictions)
            case MetricKind.ACCURACY:
                return self._compute_accuracy_terms(y_true, predictions)
            case MetricKind.RMSE:
                return influence.compute_rmse_terms(y_true, predictions, weights)
            case MetricKind.R2:
                return influence.compute_r2_terms(y_true, predictions, weights)
            case MetricKind.ROC_AUC:
                return influence.compute_auc_terms(y_true, predictions, weights)
            case MetricKind.PRECISION | MetricKind.RECALL | MetricKind.F1:
                return self._compute_confusion_terms(y_true, predictions, weights)

    def _compute_accuracy_terms(self, y_true: DeviceArray, predictions: DeviceArray) -> DeviceArray:
        xp = get_namespace(predictions)
        matches = predict_classes(predictions, self.is_multiclass) == y_true
        return xp.astype(xp.all(matches, axis=1, keepdims=True), xp.float64)

    def _compute_confusion_terms(
        self, y_true: FloatArray, predictions: FloatArray, weights: FloatArray | None
    ) -> FloatArray:
        """Return one column for each class."""
        y_predicted = predict_classes(predictions, self.is_multiclass).astype(np.float64)
        if self.includes_negative_class:
            y_true = np.hstack([1 - y_true, y_true])
            y_predicted = np.hstack([1 - y_predicted, y_predicted])
        if self.kind == MetricKind.F1:
            denominators = (y_predicted + y_true) / 2
        else:
            denominators = y_predicted if self.kind == MetricKind.PRECISION else y_true
        terms = influence.compute_ratio_terms(y_predicted * y_true, denominators, weights)
        # As in scikit-learn, a class that occurs but is never predicted has a precision of 0.
        counts = np.average(denominators + y_true, axis=0, weights=weights)
        return influence.exclude_undefined_columns(terms, counts > 0)


def predict_classes(probabilities: DeviceArray, is_multiclass: bool) -> DeviceArray:
    """Return boolean indicators of the predicted classes, in the shape of `probabilities`."""
    if not is_multiclass:
        return probabilities > 0.5
    xp = get_namespace(probabilities)
    class_indices = xp.arange(probabilities.shape[1], device=probabilities.device)[:, None]
    return (xp.argmax(probabilities, axis=1) == class_indices).T


REGRESSION_METRICS = {
    "neg_mean_squared_error": BuiltinMetric(name="squared error", kind=MetricKind.SQUARED_ERROR),
    "neg_mean_absolute_error": BuiltinMetric(name="absolute error", kind=MetricKind.ABSOLUTE_ERROR),
    "neg_root_mean_squared_error": BuiltinMetric(name="RMSE", kind=MetricKind.RMSE),
    "neg_mean_poisson_deviance": BuiltinMetric(
        name="Poisson deviance", kind=MetricKind.POISSON_DEVIANCE
    ),
    "r2": BuiltinMetric(name="R2", kind=MetricKind.R2, higher_is_better=True),
}


def get_classification_metrics(target_type: TargetType) -> dict[str, BuiltinMetric]:
    is_multiclass = target_type == TargetType.MULTICLASS
    is_binary = target_type == TargetType.BINARY
    create_loss = partial(BuiltinMetric, is_multiclass=is_multiclass)
    create_score = partial(create_loss, higher_is_better=True, is_discrete=True)
    metrics = {
        "neg_log_loss": create_loss(name="log loss", kind=MetricKind.LOG_LOSS),
        "neg_brier_score": create_loss(name="Brier score", kind=MetricKind.BRIER_SCORE),
        "accuracy": create_score(name="accuracy", kind=MetricKind.ACCURACY),
        "roc_auc_ovr" if is_multiclass else "roc_auc": create_score(
            name="ROC AUC",
            kind=MetricKind.ROC_AUC,
            min_class_count=_MIN_AUC_CLASS_COUNT,
            uses_ranks_only=True,
        ),
    }
    for name, kind in (
        ("F1", MetricKind.F1),
        ("precision", MetricKind.PRECISION),
        ("recall", MetricKind.RECALL),
    ):
        metric = create_score(name=name, kind=kind, min_class_count=MIN_CLASS_COUNT)
        metrics[f"{name.lower()}_macro"] = replace(
            metric, name=f"macro {name}", includes_negative_class=is_binary
        )
        if is_binary:
            metrics[name.lower()] = metric
    if target_type != TargetType.MULTILABEL:
        metrics["balanced_accuracy"] = replace(metrics["recall_macro"], name="balanced accuracy")
    return metrics
