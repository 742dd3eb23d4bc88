"""Render data frames as CSV and as Excel workbooks, preventing formula injection."""

from collections.abc import Mapping
from io import BytesIO
from typing import Any

import pandas as pd

from weighin.core.errors import wrap_errors
from weighin.results.records.formatting import escape_control_characters

_FORMULA_PREFIXES = ("=", "+", "-", "@")
_BYTE_ORDER_MARK = "\ufeff"  # without it, Excel does not decode a CSV file as UTF-8
_WORKBOOK_OPTIONS = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}


def render_csv(frame: pd.DataFrame) -> str:
    escaped_frame = _reset_index(frame).map(_escape_cell).rename(columns=_escape_cell)
    text: str = escaped_frame.to_csv(index=False, lineterminator="\n")
    return text if text.isascii() else _BYTE_ORDER_MARK + text


def render_workbook(frame_by_sheet: Mapping[str, pd.DataFrame]) -> bytes:
    buffer = BytesIO()
    engine_options = {"options": _WORKBOOK_OPTIONS}
    with (
        wrap_errors("Cannot write the Excel workbook", code="workbook_write_failed"),
        pd.ExcelWriter(buffer, "xlsxwriter", engine_kwargs=engine_options) as writer,
    ):
        for name, frame in frame_by_sheet.items():
            worksheet = writer.book.add_worksheet(name)
            # Despite the options, XlsxWriter would write "{=...}" as an array formula.
            worksheet.add_write_handler(str, _write_string)
            _reset_index(frame).to_excel(writer, sheet_name=name, index=False, freeze_panes=(1, 1))
            worksheet.autofit()
    return buffer.getvalue()


def _reset_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert a named index to columns, and drop an unnamed one."""
    return frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)


def _escape_cell(cell: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    if not isinstance(cell, str):
        return cell
    prefix = "'" if cell.lstrip().startswith(_FORMULA_PREFIXES) else ""
    return prefix + escape_control_characters(cell)


def _write_string(worksheet: Any, row: int, column: int, text: str, *cell_format: object) -> int:
    if not text:
        return 0  # the success status of XlsxWriter
    return int(worksheet.write_string(row, column, escape_control_characters(text), *cell_format))
