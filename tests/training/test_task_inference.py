import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from support import raises_code

from weighin.core.target_types import TargetType
from weighin.training.task_inference import infer_task

RATINGS = pd.Series(np.arange(60) % 5, name="rating")


@pytest.mark.parametrize(
    ("y", "task", "estimator", "scoring", "expected"),
    [
        (RATINGS, None, None, None, TargetType.REGRESSION),
        (RATINGS.rename("class"), None, None, None, TargetType.MULTICLASS),
        (RATINGS.astype(str), None, None, None, TargetType.MULTICLASS),
        (RATINGS % 2, None, None, None, TargetType.BINARY),
        (RATINGS, None, None, "accuracy", TargetType.MULTICLASS),
        (RATINGS, None, LogisticRegression(), None, TargetType.MULTICLASS),
        (RATINGS % 2, None, Ridge(), None, TargetType.REGRESSION),
        (RATINGS.rename("class"), "regression", None, None, TargetType.REGRESSION),
    ],
)
def test_target_type_is_inferred(y, task, estimator, scoring, expected):
    target_type, note = infer_task(y, task, estimator, scoring)
    assert target_type is expected
    assert note.code == ("classification_task" if expected.is_classification else "regression_task")


@pytest.mark.parametrize(
    ("y", "task", "scoring", "code"),
    [
        (RATINGS, "ranking", None, "unknown_task"),
        (pd.to_datetime(RATINGS), None, None, "datetime_target"),
        (RATINGS * np.nan, None, None, "empty_target"),
        (RATINGS * 0, None, None, "constant_target"),
        (RATINGS.astype(str), "regression", None, "non_numeric_target"),
        (RATINGS / 3, None, "accuracy", "scoring_requires_classes"),
        (RATINGS[:9], "classification", None, "too_many_classes"),
    ],
)
def test_invalid_target_raises(y, task, scoring, code):
    with raises_code(code):
        infer_task(y, task, None, scoring)
