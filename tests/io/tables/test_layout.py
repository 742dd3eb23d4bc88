import csv

import numpy as np
import pandas as pd
import pytest
from support import has_note, raises_code
from table_fixtures import (
    DATA_LINES,
    HEADER_LINE,
    REFERENCE_FRAME,
    assert_same_values,
    join_lines,
    parse_content,
    write_table,
)

from weighin.io.tables.column_types import infer_column_types
from weighin.io.tables.reading import read_table


def test_headerless_columns_are_named_by_position(tmp_path):
    names = [f"column{number}" for number in range(1, 5)]
    frame = parse_content(tmp_path, join_lines(*DATA_LINES))
    assert_same_values(frame, REFERENCE_FRAME.set_axis(names, axis=1))
    numeric_csv = REFERENCE_FRAME.iloc[:, 1:].to_csv(index=False, header=False)
    assert len(parse_content(tmp_path, numeric_csv)) == 40


def test_years_and_wavelengths_are_detected_as_header(tmp_path):
    frame = parse_content(tmp_path, join_lines("city,2019,2020,2021", *DATA_LINES))
    assert list(frame) == ["city", "2019", "2020", "2021"]
    lines = [f"land {index},{index}.5,{3 * index}" for index in range(9)]
    frame = parse_content(tmp_path, join_lines("country,2019,2020", *lines))
    assert list(frame) == ["country", "2019", "2020"]
    spectra = pd.DataFrame(np.random.default_rng(0).random((9, 5)), columns=range(900, 910, 2))
    frame = parse_content(tmp_path, spectra.to_csv(index=False))
    assert list(frame) == ["900", "902", "904", "906", "908"]


@pytest.mark.parametrize(
    "csv_options", [{}, {"sep": " ", "index_label": False, "quoting": csv.QUOTE_NONNUMERIC}]
)
def test_row_labels_from_r_are_not_features(csv_options, tmp_path):
    REFERENCE_FRAME.set_axis(3 * np.arange(1, 41)).to_csv(tmp_path / "table.txt", **csv_options)
    table = read_table(tmp_path / "table.txt")
    frame, _ = infer_column_types(table, table.select_columns(None, None, ()))
    assert_same_values(frame.reset_index(drop=True))
    assert has_note(table, "row_label_column")


@pytest.mark.parametrize("row_indices", [[7], [3, 4, 30], range(0, 40, 2)])
def test_trailing_empty_cells_may_be_omitted(row_indices, tmp_path):
    is_missing = REFERENCE_FRAME.index.isin(row_indices)
    expected = REFERENCE_FRAME.assign(change=REFERENCE_FRAME.change.mask(is_missing))
    content = expected.to_csv(index=False).replace(",\n", "\n")
    assert_same_values(parse_content(tmp_path, content), expected)


@pytest.mark.parametrize(
    ("line", "code", "detail"),
    [
        ("Kraków, old town,900,2,0.5", "row_too_long", "5 cells"),
        ("Zürich,2,0.5", "row_too_short", "3 cells"),
        ("Total,900,2,0.5", "ambiguous_totals_row", "'Total'"),
    ],
)
def test_malformed_row_is_reported_with_its_number(line, code, detail, tmp_path):
    with raises_code(code, "Row 5", detail):
        parse_content(tmp_path, join_lines(HEADER_LINE, *DATA_LINES[:3], line, *DATA_LINES[3:]))


def test_excluded_rows_are_reported_in_notes(tmp_path):
    content = join_lines(HEADER_LINE, ",CHF,count,%", *DATA_LINES, "Source: the land registry")
    table = read_table(write_table(tmp_path, content))
    assert has_note(table, "non_data_row", "Row 2 ")
    assert has_note(table, "non_data_row", "Row 43 ")


@pytest.mark.parametrize("content", ["", HEADER_LINE])
def test_file_without_data_rows_is_rejected(content, tmp_path):
    with raises_code("empty_table"):
        parse_content(tmp_path, content)


def test_comments_followed_by_header_only_are_rejected(tmp_path):
    with raises_code("empty_table"):
        parse_content(tmp_path, join_lines("# title", HEADER_LINE))
