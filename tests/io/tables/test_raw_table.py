import pandas as pd
import pytest
from support import raises_code

from weighin.io.tables.raw_table import RawTable, deduplicate_names

TABLE = RawTable(pd.DataFrame(columns=["id", "Age", "a, b", "pH", "PH"]), row_label_column="id")


@pytest.mark.parametrize(("key", "name"), [(" age", "Age"), ("pH", "pH"), (2, "Age"), ("-1", "PH")])
def test_find_column_accepts_names_and_positions(key, name):
    assert TABLE.find_column(key) == name


def test_find_column_rejects_ambiguous_and_unknown_keys():
    with raises_code("ambiguous_column", "pH", "PH"):
        TABLE.find_column("ph")
    with raises_code("unknown_target", "0"):
        TABLE.find_column(0, "target")


def test_select_columns_preserves_requested_order():
    assert TABLE.select_columns(["a, b", "pH,id,Age"], ["age"], ()) == ["a, b", "pH", "id"]
    assert TABLE.select_columns(None, "Age", ["PH"]) == ["a, b", "pH"]


def test_deduplicate_names_avoids_existing_names():
    names, notes = deduplicate_names(["a", "a", "a (2)", "a"])
    assert names == ["a", "a (3)", "a (2)", "a (4)"]
    assert [note.code for note in notes] == ["duplicate_column_renamed"] * 2
