import pandas as pd
import pytest
from support import raises_code
from table_fixtures import join_lines, write_table

from weighin.io.tables.column_types import infer_column_types
from weighin.io.tables.missing_values import declare_missing_values
from weighin.io.tables.reading import read_table


def count_missing_values(source, na_values):
    table = declare_missing_values(read_table(source), na_values)
    return infer_column_types(table, table.column_names)[0].isna().sum().tolist()


@pytest.mark.parametrize(
    ("na_values", "expected"),
    [
        ([], [0, 0, 0]),
        (-200, [1, 1, 0]),
        ("-200", [1, 1, 0]),
        ([-200.0, "unknown"], [1, 1, 1]),
        ({"A": -200, None: "unknown"}, [1, 0, 1]),
    ],
)
def test_declared_values_are_missing_in_text_and_typed_input(na_values, expected, tmp_path):
    path = write_table(tmp_path, join_lines("a;b;c", "-200,0;3;x", "1,5;-200;unknown", "2,5;4;y"))
    frame = pd.read_csv(path, sep=";", decimal=",").astype({"c": "category"})
    assert count_missing_values(path, na_values) == expected
    assert count_missing_values(frame, na_values) == expected
    arrow_frame = pd.read_csv(path, sep=";", decimal=",", dtype_backend="pyarrow")
    assert count_missing_values(arrow_frame, na_values) == expected


def test_declared_word_leaves_a_numeric_column(tmp_path):
    path = write_table(tmp_path, join_lines("a,b", "1.5,1", "ND,2", "2.5,3", "3.5,4"))
    assert count_missing_values(path, "ND") == [1, 0]


def test_invalid_declarations_are_rejected():
    frame = pd.DataFrame({"a": [1, 2]})
    with raises_code("unknown_column", "'b'"):
        count_missing_values(frame, {"b": 1})
    with raises_code("invalid_na_values", "[1]"):
        count_missing_values(frame, [[1]])
