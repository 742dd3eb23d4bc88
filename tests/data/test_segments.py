import numpy as np
import pandas as pd
import pytest
from support import raises_code

from weighin.data.segments import Segments


def test_missing_values_form_a_segment_and_unseen_labels_do_not():
    segments = Segments.from_values(pd.Series(["b", None, "a"], name="site"))
    assert (segments.name, segments.labels, len(segments)) == ("site", ["a", "b", "(missing)"], 3)
    assert segments.encode(pd.Series(["b", "z", None])).tolist() == [1, -1, 2]


def test_high_cardinality_numbers_are_binned_into_quartiles():
    values = pd.Series(np.arange(100))
    segments = Segments.from_values(values)
    assert segments.labels == ["up to 24", "over 24, up to 49", "over 49, up to 74", "over 74"]
    assert np.bincount(segments.encode(values)).tolist() == [25] * 4


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        (pd.date_range("2020-01-01", "2020-04-30"), ["2020-01", "2020-02", "2020-03", "2020-04"]),
        (pd.to_datetime(["2020-05-01", "2021-05-01"]), ["2020", "2021"]),
    ],
)
def test_dates_are_binned_into_calendar_periods(dates, expected):
    assert Segments.from_values(pd.Series(dates)).labels == expected


@pytest.mark.parametrize("label_count", [1, 31])
def test_segment_count_is_bounded(label_count):
    with raises_code("invalid_segment_count", label_count):
        Segments.from_values(pd.Series(range(label_count)).astype(str))
