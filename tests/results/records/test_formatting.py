import numpy as np
import pytest
from rich.cells import cell_len

from weighin.results.records.formatting import format_number, format_numbers, join_names
from weighin.results.records.truncation import truncate_uniquely


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0, "0"),
        (np.nan, "n/a"),
        (0.5, "0.500"),
        (123.4, "123"),
        (12345, "12,345"),
        (2e-7, "2.00e-7"),
    ],
)
def test_format_number(value, expected):
    assert format_number(value) == expected


def test_format_numbers_uses_common_scale():
    assert format_numbers(np.array([12.34, -1.0, np.nan])) == ["12.3", "-1.0", "n/a"]
    assert format_numbers(np.array([2.5e7, 1e6])) == ["25.0e6", "1.0e6"]


def test_join_names_abbreviates_long_lists():
    assert join_names(list("abc"), 2) == "a, b and c"
    assert join_names(list("abcd"), 2) == "a, b and 2 more"


@pytest.mark.parametrize("character", ["x", "名"])
def test_truncate_uniquely_returns_distinct_labels_within_width(character):
    names = [f"{character * 30}{digit}{character * 30}" for digit in "122"]
    labels = truncate_uniquely(names, 16)
    assert len(set(labels)) == 3
    assert max(map(cell_len, labels)) <= 16
