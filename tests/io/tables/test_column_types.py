import numpy as np
import pandas as pd
import pytest
from support import raises_code
from table_fixtures import (
    DATA_LINES,
    HEADER_LINE,
    join_lines,
    parse_content,
    read_typed_frame,
    write_table,
)

from weighin.io.tables.column_types import infer_column_types
from weighin.io.tables.reading import read_table


@pytest.mark.parametrize(
    "marker", ["", " ", "NA", "?", "n/a", "#DIV/0!", "#SPILL!", "#CALC!", "-", "NULL"]
)
def test_missing_markers_become_nan(marker, tmp_path):
    frame = parse_content(tmp_path, join_lines(HEADER_LINE, *DATA_LINES, f"Zürich,{marker},2,0.5"))
    assert frame.price.isna().tolist() == [False] * 40 + [True]


def test_none_is_a_category_in_text_column(tmp_path):
    frame = parse_content(tmp_path, join_lines("pet,n", *["None,1", "Cat,2"] * 5))
    assert frame.pet.tolist() == ["None", "Cat"] * 5


@pytest.mark.parametrize(
    ("lines", "code", "details"),
    [
        (
            [*DATA_LINES[:3], "Zürich,about 900,2,0.5", *DATA_LINES[3:]],
            "non_numeric_cell",
            ["row 5", "'about 900'"],
        ),
        (
            [*DATA_LINES, *["Zürich,on request,2,0.5"] * 9],
            "non_numeric_cell",
            ["row 42", "'on request'"],
        ),
        ([*DATA_LINES, 'Zürich,"12,5",2,0.5'], "non_numeric_cell", ["row 42", "'12,5'"]),
        ([*DATA_LINES, "Zürich,1e999,2,0.5"], "infinite_cell", ["row 42"]),
    ],
)
def test_invalid_number_is_reported_with_column_and_row(lines, code, details, tmp_path):
    with raises_code(code, "'price'", *details):
        parse_content(tmp_path, join_lines(HEADER_LINE, *lines))


def test_ambiguous_decimal_mark_is_rejected(tmp_path):
    with raises_code("ambiguous_decimal_mark", "'a'", "'1,234'", "row 2"):
        parse_content(tmp_path, join_lines("a;b", *["1,234;7", "950;8"] * 5))


def test_long_identifiers_remain_distinct(tmp_path):
    identifiers = [10**17 + index // 2 for index in range(40)]
    content = join_lines("id,n", *(f"{identifier},1" for identifier in identifiers))
    assert parse_content(tmp_path, content).id.nunique() == 20
    assert read_typed_frame(pd.DataFrame({"id": identifiers})).id.nunique() == 20


def test_detection_limits_are_numeric_but_ranges_are_categorical(tmp_path):
    content = join_lines("Cd,age", "<0.05,<25", "0.2,25-40", "0.3,>40", "0.4,<25", "> 2,<25")
    frame = parse_content(tmp_path, content)
    assert frame.Cd.tolist() == [0.025, 0.2, 0.3, 0.4, 2]
    assert frame.age.tolist()[:3] == ["<25", "25-40", ">40"]


@pytest.mark.parametrize(
    ("labels", "category_count"),
    [
        (["AA", "Aa", "aa"], 3),
        (["AABB", "Aabb", "aabb", "CC"], 4),
        (["CO", "Co", "Ni"], 3),
        (["Male", "male", "FEMALE", "Female"], 2),
        (["M", "m", "F"], 2),
        (["S"] * 30 + ["C"] * 9 + ["s"], 2),
    ],
)
def test_only_spelling_variants_are_merged(labels, category_count, tmp_path):
    column = pd.Series(np.resize(labels, 40))
    path = write_table(tmp_path, pd.DataFrame({"level": column, "n": 0.5}).to_csv(index=False))
    frame, notes = infer_column_types(read_table(path), ["level"])
    assert frame.level.nunique() == category_count
    expected_codes = ["spelling_variants_merged"] if category_count < column.nunique() else []
    assert [note.code for note in notes] == expected_codes


@pytest.mark.parametrize(
    "labels",
    [["Na", "NA", "?"], ["Male", "male", " male"], ["1", "01", "2"], ["36 months", "60 months"]],
)
def test_text_in_a_frame_keeps_its_values(labels):
    frame = pd.DataFrame({"level": labels * 10})
    assert read_typed_frame(frame).level.tolist() == labels * 10


def test_frame_keeps_category_order_and_numbers_under_a_date_name():
    size = pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True)
    frame = pd.DataFrame({"size": size, "sales to date": [45292.0, 45293.0, 50000.0]})
    pd.testing.assert_frame_equal(read_typed_frame(frame), frame)


def test_text_in_a_frame_is_parsed_if_it_is_mostly_distinct_or_iso_dates():
    frame = pd.DataFrame({"charge": [" ", *map("{}.5".format, range(19))], "day": "2024-01-31"})
    parsed = read_typed_frame(frame)
    np.testing.assert_array_equal(parsed.charge, [np.nan, *(np.arange(19) + 0.5)])
    assert (parsed.day == pd.Timestamp("2024-01-31")).all()


@pytest.mark.parametrize(
    ("labels", "missing_count"),
    [
        (["Na", "K", "Ca"], 0),
        (["NA", "EU", "Other"], 0),
        (["NA", "EMEA", "APAC"], 0),
        (["NA", "male", "female"], 4),
    ],
)
def test_na_in_a_text_file_is_a_label_among_similar_codes(labels, missing_count, tmp_path):
    frame = parse_content(tmp_path, join_lines("level,n", *(f"{label},1" for label in labels * 4)))
    assert frame.level.isna().sum() == missing_count


def test_declared_labels_are_not_parsed_as_numbers(tmp_path):
    table = read_table(write_table(tmp_path, join_lines("version,n", "1.1,1", "1.10,2", ",3")))
    version = infer_column_types(table, ["version"], label_names=["version"])[0].version
    assert version.fillna("missing").tolist() == ["1.1", "1.10", "missing"]


@pytest.mark.parametrize(
    "cells", [("40%", "0.35"), ("$4", "€3"), ("58:30", "1:01:05"), ("12 kg", "500 g")]
)
def test_mixed_cell_formats_are_reported_with_both_cells(cells, tmp_path):
    with raises_code("ambiguous_cell_format", f"{cells[0]!r} in row 2", f"{cells[1]!r} in row 3"):
        parse_content(tmp_path, join_lines("value,n", *(f"{cell},1" for cell in cells)))


def test_zero_and_plain_amounts_need_no_symbol(tmp_path):
    frame = parse_content(tmp_path, join_lines("rate,cost", "40%,$3", "0,4"))
    assert frame.to_dict("list") == {"rate": [40, 0], "cost": [3, 4]}
