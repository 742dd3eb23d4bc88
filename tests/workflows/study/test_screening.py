import numpy as np
import pandas as pd
import pytest

from weighin.workflows.study.screening import ExclusionReason, find_exclusion_reason

MEASUREMENTS = np.random.default_rng(0).normal(50, 10, 100)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.arange(100.0), None),
        (["common"] * 20 + [f"P{index}" for index in range(80)], None),
        ([f"P{index}" for index in range(100)], ExclusionReason.IDENTIFIER),
        ([f"remark number {index}" for index in range(100)], ExclusionReason.FREE_TEXT),
        ([None] * 60 + [f"cabin {index}" for index in range(40)], None),
        (MEASUREMENTS, None),
        (["a", "b"] * 50, None),
        ([1.0, np.nan] * 50, None),
    ],
)
def test_identifiers_are_excluded_only_if_detection_is_enabled(values, expected):
    column = pd.Series(values, name="value")
    assert find_exclusion_reason(column, detect_identifiers=True) is expected
    assert find_exclusion_reason(column, detect_identifiers=False) is None


@pytest.mark.parametrize(
    ("name", "start", "is_identifier"),
    [
        ("PassengerId", 500, True),
        ("Run", 1, True),
        ("Run", 20, False),
        ("temperature", 20, False),
        ("day", 1, False),
        ("heat index", 1, False),
    ],
)
def test_distinct_integers_are_identifiers_only_by_their_header(name, start, is_identifier):
    column = pd.Series(np.arange(60.0) + start, name=name)
    assert (find_exclusion_reason(column, detect_identifiers=True) is not None) == is_identifier
