"""Read delimited text: infer the encoding and dialect, then parse it with Arrow."""

import csv
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv

from weighin.core.arrays import IntArray
from weighin.core.errors import WeighinError, wrap_errors
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.io.tables.cell_grid import CellGrid
from weighin.io.tables.limits import check_column_count, check_row_count, check_table_shape

_BYTE_ORDER_MARK = "\ufeff"
# Latin-1 decodes any bytes, so Beautiful Soup never reaches its statistical detection.
_ENCODINGS = ("utf-8", "windows-1252", "latin-1")
_PREVIEW_LINE_COUNT = 200
_PREVIEW_BYTE_COUNT = 2**20
_ARROW_BLOCK_SIZE = 2**23
_DELIMITERS = "\t;|,"  # in order of preference, because a comma may be a decimal mark
_MIN_DELIMITED_FRACTION = 0.6
_MIN_DECIMAL_COMMA_FRACTION = 0.9
_SPACE_ALIGNED_NUMBERS = re.compile(r"\d +[-\d.?]+ {2,}[-\d.]")
_SINGLE_QUOTED_CELL = re.compile(r"(?m)(^|[,;\t])'[^']*[,; ][^']*'([,;\t]|$)")


def convert_to_utf8(
    data: bytes, source_name: str, encoding: str | None
) -> tuple[bytes, tuple[Note, ...]]:
    """Transcode `data` to UTF-8. `encoding` defaults to Unicode, or else Windows-1252."""
    from bs4.dammit import UnicodeDammit

    if encoding is not None:
        with wrap_errors(f"Cannot decode {source_name} as {encoding}", code="decoding_failed"):
            return data.decode(encoding).removeprefix(_BYTE_ORDER_MARK).encode(), ()
    decoded = UnicodeDammit(data or b"\n", user_encodings=_ENCODINGS)  # it logs empty input
    text = decoded.unicode_markup or ""
    if decoded.original_encoding == "latin-1" or "\0" in text:
        raise WeighinError(
            f"{source_name} is not a text table in Unicode or Windows-1252. If it uses another "
            f"encoding, pass {format_option('encoding=')}.",
            code="undetected_encoding",
        )
    utf8_data = text.encode()
    if decoded.original_encoding != "windows-1252":
        return utf8_data, ()
    note = Note(
        f"{Path(source_name).name} is not Unicode, so it is decoded as Windows-1252. Pass "
        f"{format_option('encoding')} to select another encoding.",
        code="encoding_assumed",
    )
    return utf8_data, (note,)


def read_delimited_text(data: bytes, source_name: str) -> CellGrid:
    """Split the UTF-8 `data` into cells, inferring the dialect from its first lines."""
    preview = data[:_PREVIEW_BYTE_COUNT].decode(errors="ignore").splitlines()[:_PREVIEW_LINE_COUNT]
    lines = [line for line in preview if line.strip() and not line.startswith("#")]
    if not lines:
        return CellGrid.from_rows([])
    check_row_count(data.count(b"\n") - 1)
    quote = _infer_quote_character(lines)
    delimiter = _infer_delimiter(lines, quote)
    column_count = _count_row_lengths(lines, delimiter, quote).most_common(1)[0][0]
    check_column_count(column_count)
    decimal_mark = "." if delimiter in ", " else None
    if delimiter == " ":
        data, delimiter = _replace_spaces_with_tabs(data), "\t"
    elif any(f"{delimiter} {quote}" in line for line in lines):
        # Arrow recognizes a quote only directly after the delimiter.
        padded_quote = f"{re.escape(delimiter)} +{quote}".encode()
        data = re.sub(padded_quote, (delimiter + quote).encode(), data)
    with wrap_errors(
        f"Cannot parse {source_name}; check for an unclosed quotation mark", code="malformed_text"
    ):
        cells, row_lengths = _parse_cells(data, delimiter, quote, column_count)
    if any(cell.count("\n") > 1 for cell in cells.iloc[-1]) and data.count(quote.encode()) % 2:
        raise WeighinError(
            f"{source_name} has an unclosed quotation mark in row {len(cells)}.",
            code="unclosed_quote",
        )
    return CellGrid(cells, row_lengths, decimal_mark)


def _infer_quote_character(lines: list[str]) -> str:
    text = "\n".join(lines)
    return "'" if '"' not in text and _SINGLE_QUOTED_CELL.search(text) else '"'


def _infer_delimiter(lines: list[str], quote: str) -> str:
    """Return the delimiter that splits the most lines into an equal number of cells."""
    body_lines = lines[-max(len(lines) * 3 // 4, 3) :]  # the first lines may be titles
    modal_frequencies: dict[str, int] = {}
    for delimiter in _DELIMITERS:
        rows = _split_lines(body_lines, delimiter, quote)
        length_counts = Counter(map(len, rows))
        if len(rows) - length_counts[1] <= _MIN_DELIMITED_FRACTION * len(rows):
            continue
        # A tab may only separate a trailing name from space-aligned numbers.
        if delimiter == "\t" and all(_SPACE_ALIGNED_NUMBERS.search(row[0]) for row in rows if row):
            continue
        if delimiter == "," and modal_frequencies and _is_split_at_decimal_commas(rows):
            continue
        modal_frequencies[delimiter] = max(length_counts.values())
    if modal_frequencies:
        return max(modal_frequencies, key=modal_frequencies.__getitem__)
    single_cell_count = _count_row_lengths(body_lines, " ", quote)[1]
    return " " if single_cell_count < (1 - _MIN_DELIMITED_FRACTION) * len(body_lines) else ","


def _split_lines(lines: list[str], delimiter: str, quote: str) -> list[list[str]]:
    if delimiter == " ":
        lines = [" ".join(line.split()) for line in lines]
    return [
        next(csv.reader([line], delimiter=delimiter, quotechar=quote, skipinitialspace=True), [])
        for line in lines
    ]


def _count_row_lengths(lines: list[str], delimiter: str, quote: str) -> Counter[int]:
    return Counter(map(len, _split_lines(lines, delimiter, quote)))


def _is_split_at_decimal_commas(rows: list[list[str]]) -> bool:
    is_between_digits = [
        left[-1:].isdigit() and right[:1].isdigit() for row in rows for left, right in pairwise(row)
    ]
    return sum(is_between_digits) > _MIN_DECIMAL_COMMA_FRACTION * len(is_between_digits)


def _replace_spaces_with_tabs(data: bytes) -> bytes:
    """Trim each line, and replace each unquoted run of whitespace with one tab."""
    parts = re.sub(rb"(?m)^[ \t]+|[ \t]+(?=\r?$)", b"", data).split(b'"')
    parts[::2] = [re.sub(rb"[ \t]+", b"\t", part) for part in parts[::2]]
    return b'"'.join(parts)


def _parse_cells(
    data: bytes, delimiter: str, quote: str, column_count: int
) -> tuple[pd.DataFrame, IntArray]:
    """Return the cells and row lengths. Rows of another length than `column_count` bypass Arrow."""
    irregular_rows: dict[int, list[str]] = {}

    def collect_irregular_row(row: arrow_csv.InvalidRow) -> str:
        irregular_rows[row.number] = _split_lines([row.text], delimiter, quote)[0]
        return "skip"

    names = list(map(str, range(column_count)))
    table = arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(use_threads=False, block_size=_ARROW_BLOCK_SIZE, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            quote_char=quote,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=collect_irregular_row,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
        ),
    )
    row_count = len(table) + len(irregular_rows)
    check_table_shape(row_count, column_count)
    columns = table.columns
    if b" " in data or (delimiter != "\t" and b"\t" in data) or not data.isascii():
        columns = map(pc.utf8_trim_whitespace, columns)
    cells = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowStringArray, columns))))
    irregular_row_numbers = list(irregular_rows)
    cells.index = pd.RangeIndex(1, row_count + 1).difference(irregular_row_numbers)
    row_lengths = np.full(row_count, column_count)
    if not irregular_rows:
        return cells, row_lengths
    irregular_grid = CellGrid.from_rows(list(irregular_rows.values()))
    row_lengths[np.array(irregular_row_numbers) - 1] = irregular_grid.row_lengths
    irregular_cells = irregular_grid.cells.set_axis(irregular_row_numbers)
    return pd.concat([cells, irregular_cells]).sort_index().fillna(""), row_lengths
