"""The target of a study: its type, its encodings and its metrics."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from weighin.core.arrays import BoolArray, FloatArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.target_types import TargetType
from weighin.data.conversion import is_text_column, to_numpy
from weighin.metrics.base import CustomRowwiseMetric, RowwiseMetric
from weighin.metrics.builtin import REGRESSION_METRICS, get_classification_metrics
from weighin.metrics.composite import rescale_metric
from weighin.preparation.argument_types import ModelLike, Scoring
from weighin.stats.survival import (
    compute_breslow_targets,
    compute_concordance_index,
    compute_cox_loss,
    compute_martingale_residuals,
)
from weighin.training.task_inference import infer_task

_POISSON_SCORING_NAMES = ("poisson", "neg_mean_poisson_deviance")
_MIN_ZERO_COUNT_FRACTION = 0.02
_MIN_COUNT_SKEWNESS = 0.5


@dataclass(frozen=True, eq=False)
class StudyTarget:
    name: str
    y: pd.Series | pd.DataFrame  # a frame has several targets, or times and event indicators
    target_type: TargetType
    notes: tuple[Note, ...] = ()

    @cached_property
    def encoded_values(self) -> FloatArray:
        """The targets in the layout of a network's outputs; for survival, times and events."""
        if not self.target_type.is_classification:
            return np.asarray(self.y.to_numpy(np.float64).reshape(len(self.y), -1))
        labels = to_numpy(self.y)
        one_hot = 1.0 * (labels[:, None] == np.unique(labels))
        return np.asarray(one_hot[:, 1:] if one_hot.shape[1] == 2 else one_hot)

    @cached_property
    def linear_response(self) -> FloatArray:
        """A transform of the targets that is suitable for least-squares tests."""
        if self.target_type == TargetType.SURVIVAL:
            null_risks = np.zeros(len(self.y))
            return compute_martingale_residuals(self.get_y_true(null_risks), null_risks)
        if self.target_type == TargetType.COUNTS:
            return np.sqrt(self.encoded_values)
        return self.encoded_values

    @property
    def training_loss(self) -> RowwiseMetric:
        if self.target_type.is_classification:
            return get_classification_metrics(self.target_type)["neg_log_loss"]
        if self.target_type == TargetType.SURVIVAL:
            return CustomRowwiseMetric(name="Cox loss", term_function=compute_cox_loss)
        if self.target_type == TargetType.COUNTS:
            return REGRESSION_METRICS["neg_mean_poisson_deviance"]
        squared_error = REGRESSION_METRICS["neg_mean_squared_error"]
        if self.encoded_values.shape[1] == 1:
            return squared_error
        scales = 1 / self.encoded_values.var(axis=0)
        return rescale_metric(squared_error, "relative squared error", scales)

    def get_y_true(self, predictions: FloatArray) -> FloatArray:
        """Return the first argument of `training_loss`, which for survival includes the hazard."""
        if self.target_type == TargetType.SURVIVAL:
            return compute_breslow_targets(self.encoded_values, predictions)
        return self.encoded_values

    def compute_loss(self, predictions: FloatArray, weights: FloatArray | None) -> float:
        return self.training_loss.evaluate(self.get_y_true(predictions), predictions, weights)

    def compute_conventional_score(
        self, predictions: FloatArray, weights: FloatArray | None
    ) -> tuple[str, float]:
        """Return the name and the value of accuracy, R2 or the concordance index."""
        if self.target_type == TargetType.SURVIVAL:
            return "concordance", compute_concordance_index(self.encoded_values, predictions)
        metric: RowwiseMetric = REGRESSION_METRICS["r2"]
        if self.target_type.is_classification:
            metric = get_classification_metrics(self.target_type)["accuracy"]
        return metric.name, metric.evaluate(self.encoded_values, predictions, weights)

    def take(self, row_mask: BoolArray) -> StudyTarget:
        y = self.y[row_mask]
        if self.target_type == TargetType.MULTICLASS and y.nunique() <= 2:
            return replace(self, y=y, target_type=TargetType.BINARY)
        return replace(self, y=y)


def infer_target(
    frame: pd.DataFrame, task: str | None, estimator: ModelLike | None, scoring: Scoring | None
) -> StudyTarget:
    """Determine the type of the uncensored targets in `frame`."""
    if frame.shape[1] > 1:
        return _build_multi_output_target(frame, task)
    y, name = frame.iloc[:, 0], str(frame.columns[0])
    is_declared_count = task == "counts" or scoring in _POISSON_SCORING_NAMES
    decision = infer_task(y, "regression" if is_declared_count else task, estimator, scoring)
    if decision.target_type.is_classification:
        if isinstance(y.dtype, pd.CategoricalDtype):
            y = y.astype(y.cat.categories.dtype)
        has_integer_labels = y.dtype.kind == "f" and not (y % 1).any()
        labels = y.astype(np.int64) if has_integer_labels else y
        return StudyTarget(name, labels, decision.target_type, (decision.note,))
    text = f"{name} is predicted as a count, with Poisson deviance as the loss."
    if is_declared_count:
        if y.min() < 0:
            raise WeighinError(
                f"The target {name!r} has the negative value {y.min():g}, so it cannot be modeled "
                f"as a count. Pass {format_option("task='regression'")}.",
                code="negative_count",
            )
    elif task is None and scoring is None and estimator is None and _is_count_distributed(y):
        text += f" For squared error, pass {format_option("task='regression'")}."
    else:
        return StudyTarget(name, y, TargetType.REGRESSION, (decision.note,))
    return StudyTarget(name, y, TargetType.COUNTS, (Note(text, code="count_task"),))


def _is_count_distributed(y: pd.Series) -> bool:
    """Return whether `y` has right-skewed, non-negative integers with a point mass at 0."""
    return bool(
        not (y % 1).any()
        and y.min() == 0
        and (y == 0).mean() >= _MIN_ZERO_COUNT_FRACTION
        and y.nunique() > 3
        and y.skew() > _MIN_COUNT_SKEWNESS
    )


def _build_multi_output_target(frame: pd.DataFrame, task: str | None) -> StudyTarget:
    """Combine the targets into one regression, with indicator columns for classes."""
    if task not in (None, "regression"):
        raise WeighinError(
            f"{format_option(f'task={task!r}')} does not apply to several targets, which are "
            "predicted by one regression. Omit it, or pass one target.",
            code="unsupported_option",
        )
    names = format_list(frame)
    text = f"{names} are predicted by one model, and have equal weight in the verdicts."
    notes, columns = [Note(text, code="multiple_targets")], []
    for name, y in frame.items():
        is_classification = infer_task(y, task, None, None).target_type.is_classification
        if is_classification and (is_text_column(y) or y.nunique() > 2):
            y = pd.get_dummies(y, prefix=f"{name} = ", prefix_sep="", drop_first=y.nunique() == 2)
            text = f"The classes of {name} are predicted as indicator variables, from 0 to 1."
            notes.append(Note(text, code="indicator_targets"))
        columns.append(y.astype(float))
    return StudyTarget(names, pd.concat(columns, axis=1), TargetType.REGRESSION, tuple(notes))
