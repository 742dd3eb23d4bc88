"""Inference of whether a training target is categorical or numeric."""

import re
from typing import Any, NamedTuple

import pandas as pd

from weighin.core.errors import WeighinError, format_list, wrap_errors
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.target_types import TargetType
from weighin.core.validation import check_choice
from weighin.data.conversion import is_datetime_column, is_text_column
from weighin.io.tables.limits import MAX_CLASS_COUNT
from weighin.metrics.scoring import requires_classes

_CLASSIFICATION = "classification"
_REGRESSION = "regression"
TASK_NAMES = (_CLASSIFICATION, _REGRESSION)  # the values of the `task` option

_MAX_CLASS_CODE_COUNT = 30
_MAX_LISTED_VALUE_COUNT = 4
_CLASS_NAME_PATTERN = re.compile(
    r"(?i)class|label|type|species|categor|cluster|variety|cultivar|digit|group|kind"
)


class TaskDecision(NamedTuple):
    target_type: TargetType  # REGRESSION, BINARY or MULTICLASS
    note: Note


def infer_task(y: pd.Series, task: str | None, estimator: Any, scoring: Any) -> TaskDecision:
    """Choose the target type from `task`, or else `estimator`, or else the values of `y`."""
    name = "y" if y.name is None else y.name
    task = _get_declared_task(task, estimator)
    _validate_target(y, name, task)
    distinct_count = y.nunique()
    may_be_class_codes = (
        y.dtype.kind in "iuf" and distinct_count <= _MAX_CLASS_CODE_COUNT and not (y % 1).any()
    )
    is_ambiguous = task is None and may_be_class_codes and distinct_count > 2
    if task is None:
        has_class_hint = bool(_CLASS_NAME_PATTERN.search(str(name))) or requires_classes(scoring)
        is_categorical = (
            is_text_column(y) or distinct_count == 2 or (may_be_class_codes and has_class_hint)
        )
        task = _CLASSIFICATION if is_categorical else _REGRESSION
    if task == _REGRESSION:
        return _build_regression_decision(name, scoring, is_ambiguous)
    return _build_classification_decision(name, distinct_count, len(y), is_ambiguous)


def _build_regression_decision(name: object, scoring: Any, is_ambiguous: bool) -> TaskDecision:
    alternative = _format_task_option(_CLASSIFICATION)
    if requires_classes(scoring):
        raise WeighinError(
            f"{format_option(f'scoring={scoring!r}')} is a classification metric, but {name} is "
            f"treated as a regression target. Choose a metric such as r2, or pass {alternative}.",
            code="scoring_requires_classes",
        )
    hint = f" (pass {alternative} if its values are unordered)" if is_ambiguous else ""
    note = Note(f"{name} is treated as a regression target{hint}.", code="regression_task")
    return TaskDecision(TargetType.REGRESSION, note)


def _build_classification_decision(
    name: object, class_count: int, row_count: int, is_ambiguous: bool
) -> TaskDecision:
    if class_count > MAX_CLASS_COUNT or class_count > row_count / 2:
        raise WeighinError(
            f"The target {name!r} has {class_count:,} distinct values in {row_count:,} rows, but "
            f"classification supports at most {MAX_CLASS_COUNT} classes, and at most one per two "
            "rows. Merge classes, or choose another target.",
            code="too_many_classes",
        )
    hint = f" (pass {_format_task_option(_REGRESSION)} if it is a quantity)" if is_ambiguous else ""
    note = Note(
        f"{name} is treated as a classification target with {class_count} classes{hint}.",
        code="classification_task",
    )
    return TaskDecision(TargetType.BINARY if class_count == 2 else TargetType.MULTICLASS, note)


def _format_task_option(task: str) -> str:
    return format_option(f"task={task!r}")


def _get_declared_task(task: str | None, estimator: Any) -> str | None:
    if task is not None:
        check_choice("task", task, TASK_NAMES)
        return task
    if estimator is None:
        return None
    from sklearn.base import is_classifier

    with wrap_errors(
        "estimator must be a scikit-learn estimator or None", code="invalid_estimator"
    ):
        return _CLASSIFICATION if is_classifier(estimator) else _REGRESSION


def _validate_target(y: pd.Series, name: object, task: str | None) -> None:
    if is_datetime_column(y):
        raise WeighinError(
            f"The target {name!r} contains dates. Convert it to a number, such as the days since "
            "a reference date.",
            code="datetime_target",
        )
    if not y.count():
        raise WeighinError(f"The target {name!r} has only missing values.", code="empty_target")
    if y.nunique() < 2:
        raise WeighinError(
            f"The target {name!r} is constant; expected at least two distinct values.",
            code="constant_target",
        )
    if task == _REGRESSION and is_text_column(y):
        raise WeighinError(
            f"The target {name!r} contains text ({format_list(y.unique(), _MAX_LISTED_VALUE_COUNT)}"
            "), but regression requires numeric values.",
            code="non_numeric_target",
        )
