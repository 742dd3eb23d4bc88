"""Every supported serialization of a table gives the same typed frame."""

import csv
import io

import numpy as np
import pytest
from support import get_shared_path, import_framework, raises_code
from table_fixtures import (
    DATA_LINES,
    HEADER_LINE,
    REFERENCE_CSV,
    REFERENCE_FRAME,
    assert_same_values,
    join_lines,
    parse_content,
    read_typed_frame,
    write_table,
)

from weighin.io.tables.limits import MAX_FILE_BYTES
from weighin.io.tables.reading import read_table


def format_csv(price_formatter=str, **options):
    prices = REFERENCE_FRAME.price.map(price_formatter)
    return REFERENCE_FRAME.assign(price=prices).to_csv(index=False, **options)


def format_german_price(price):
    return f"{price:,.2f} €".translate(str.maketrans(",.", ".,"))


def format_french_price(price):
    return f"{price:,.2f}".translate(str.maketrans(",.", "\u202f,"))


COLUMN_SUMS = f"{REFERENCE_FRAME.price.sum()},{REFERENCE_FRAME.rooms.sum()},"
TEXT_VARIANTS = {
    "plain": REFERENCE_CSV,
    "tabs": format_csv(sep="\t"),
    "pipes": format_csv(sep="|"),
    "decimal commas": format_csv(float, sep=";", decimal=","),
    "quoted decimal commas": format_csv(float, decimal=","),
    "delimiter directive": "sep=;\n" + format_csv(sep=";"),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "thousands separators": format_csv("{:,.2f}".format),
    "dollars": format_csv("${:,.2f}".format),
    "german": format_csv(format_german_price, sep=";", decimal=","),
    "french": format_csv(format_french_price, sep=";", decimal=","),
    "swiss": format_csv(lambda price: f"{price:,.2f}".replace(",", "'")),
    "unit suffix": format_csv("{} CHF".format),
    "unicode minus": REFERENCE_CSV.replace("-", "−"),
    "cr": REFERENCE_CSV.replace("\n", "\r"),
    "crlf": REFERENCE_CSV.replace("\n", "\r\n"),
    "byte order mark": REFERENCE_CSV.encode("utf-8-sig"),
    "utf-16": format_csv(sep="\t").encode("utf-16"),
    "title": join_lines("Flats for sale", "Exported,2020", "", REFERENCE_CSV),
    "column numbers": join_lines("1,2,3,4", REFERENCE_CSV),
    "padded title": join_lines("Flats for sale,,,", ",,,", REFERENCE_CSV),
    "comment": join_lines("# city, price and so on", REFERENCE_CSV),
    "empty rows": join_lines(HEADER_LINE, "", *DATA_LINES[:5], ",,,", "  ", *DATA_LINES[5:], ",,,"),
    "empty columns": join_lines(*(f",{line},," for line in (HEADER_LINE, *DATA_LINES))),
    "units row": join_lines(HEADER_LINE, ",CHF,count,%", *DATA_LINES),
    "totals": join_lines(HEADER_LINE, *DATA_LINES, f"Total,{COLUMN_SUMS}"),
    "unlabeled totals": join_lines(HEADER_LINE, *DATA_LINES, f",{COLUMN_SUMS}"),
    "subtotals": join_lines(HEADER_LINE, *DATA_LINES[:9], "Subtotal,12.5,,", *DATA_LINES[9:]),
    "footnote": join_lines(HEADER_LINE, *DATA_LINES, "", "Source: the land registry"),
    "repeated header": join_lines(HEADER_LINE, *DATA_LINES[:9], HEADER_LINE, *DATA_LINES[9:]),
    "letter case": REFERENCE_CSV.replace("Zürich", "ZÜRICH ", 2),
    "full-width digits": REFERENCE_CSV.replace("1", "１"),
    "decomposed unicode": REFERENCE_CSV[:200] + REFERENCE_CSV[200:].replace("ü", "u\u0308", 2),
    "space-aligned": REFERENCE_FRAME.assign(city='"' + REFERENCE_FRAME.city + '"').to_string(
        index=False
    ),
}
FILE_WRITERS = {
    "table.csv.gz": lambda path: REFERENCE_FRAME.to_csv(path, index=False),
    "table.zip": lambda path: REFERENCE_FRAME.to_csv(path, index=False),
    "records.json": lambda path: REFERENCE_FRAME.to_json(path, orient="records", indent=1),
    "columns.json": REFERENCE_FRAME.to_json,
    "table.jsonl": lambda path: REFERENCE_FRAME.to_json(path, orient="records", lines=True),
    "table.feather": REFERENCE_FRAME.to_feather,
    "table.dta": lambda path: REFERENCE_FRAME.to_stata(path, write_index=False, version=118),
    "table.sav": lambda path: import_framework("pyreadstat").write_sav(REFERENCE_FRAME, str(path)),
    "table.xpt": lambda path: import_framework("pyreadstat").write_xport(REFERENCE_FRAME, path),
    "text.xls": lambda path: REFERENCE_FRAME.to_csv(path, index=False, sep="\t"),
    "table.parquet": REFERENCE_FRAME.to_parquet,
    "indexed.parquet": REFERENCE_FRAME.set_index("city").to_parquet,
}
PUBLIC_VARIANT_NAMES = (
    "cr decimal-comma metadata-rows mixed-line-ends separator-rows space-after-separator "
    "spaces-only-line title-rows total-row trailing-separator units-row value-case value-spaces"
)


@pytest.mark.parametrize("name", TEXT_VARIANTS)
def test_text_variants_parse_to_reference_frame(name, tmp_path):
    assert_same_values(parse_content(tmp_path, TEXT_VARIANTS[name]))


@pytest.mark.parametrize("name", FILE_WRITERS)
def test_file_formats_parse_to_reference_frame(name, tmp_path):
    FILE_WRITERS[name](tmp_path / name)
    assert_same_values(read_typed_frame(tmp_path / name))


def test_read_table_accepts_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(REFERENCE_CSV.encode())))
    assert_same_values(read_typed_frame("-"))


def test_read_table_accepts_polars_and_arrow_frames():
    assert_same_values(read_typed_frame(import_framework("polars").from_pandas(REFERENCE_FRAME)))
    assert_same_values(read_typed_frame(import_framework("pyarrow").table(REFERENCE_FRAME)))


@pytest.mark.parametrize("name", PUBLIC_VARIANT_NAMES.split())
def test_public_variants_match_original(name):
    assert_same_values(
        read_typed_frame(get_shared_path(f"data/variants/{name}.csv")),
        read_typed_frame(get_shared_path("data/variants/original.csv")),
    )


def test_public_variants_with_invalid_age():
    for name in ("na-value", "error-cell"):
        assert np.isnan(read_typed_frame(get_shared_path(f"data/variants/{name}.csv")).Age[0])
    with raises_code("non_numeric_cell", "'Age'", "row 2", "'about 22'"):
        read_typed_frame(get_shared_path("data/variants/dirty-cell.csv"))


def test_oversized_file_is_rejected_before_reading(tmp_path):
    with (tmp_path / "large.csv").open("wb") as stream:
        stream.truncate(MAX_FILE_BYTES + 1)
    with raises_code("file_too_large", "1 GB"):
        read_table(tmp_path / "large.csv")


def test_column_count_above_limit_is_rejected(tmp_path):
    with raises_code("too_many_columns", "6,000", "5,000"):
        parse_content(tmp_path, join_lines(*[",".join("1" * 6000)] * 3))


def test_markup_and_non_table_objects_are_rejected(tmp_path):
    with raises_code("markup_file"):
        parse_content(tmp_path, "<html><table></table></html>")
    with raises_code("invalid_table_type", "int"):
        read_table(3)


def test_dask_frame_is_rejected():
    dask_frame = import_framework("dask.dataframe").from_pandas(REFERENCE_FRAME, npartitions=1)
    with raises_code("invalid_table_type", "Dask"):
        read_table(dask_frame)


def test_inapplicable_reader_options_are_rejected(tmp_path):
    import_framework("openpyxl")
    REFERENCE_FRAME.to_excel(tmp_path / "table.xlsx")
    REFERENCE_FRAME.to_parquet(tmp_path / "table.parquet")
    for source in (REFERENCE_FRAME, tmp_path / "table.parquet", tmp_path / "table.xlsx"):
        with raises_code("unsupported_option", "encoding"):
            read_table(source, encoding="cp1251")
    text_path = write_table(tmp_path, REFERENCE_CSV)
    for source in (REFERENCE_FRAME, tmp_path / "table.parquet", text_path):
        with raises_code("unsupported_option", "sheet"):
            read_table(source, sheet="Data")
