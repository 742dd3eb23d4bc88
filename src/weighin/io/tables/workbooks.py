"""Read one sheet of an Excel or OpenDocument workbook as strings."""

import zipfile
from collections.abc import Iterable
from datetime import date, time, timedelta
from io import BytesIO

from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.validation import check_choice
from weighin.io.tables.cell_grid import CellGrid
from weighin.io.tables.limits import check_file_size, check_table_shape

type _CellRange = tuple[tuple[int, int], tuple[int, int]]  # (top, left), (bottom, right)

WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_WORKBOOK_SIGNATURES = (b"PK", b"\xd0\xcf\x11\xe0")  # ZIP archive, OLE compound file


def is_workbook(data: bytes, extension: str) -> bool:
    return extension in WORKBOOK_EXTENSIONS and data.startswith(_WORKBOOK_SIGNATURES)


def read_workbook(data: bytes, source_name: str, sheet_name: str | None) -> CellGrid:
    """Read the sheet `sheet_name`, or by default the largest visible sheet."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    _check_uncompressed_size(data, source_name)
    workbook = CalamineWorkbook.from_filelike(BytesIO(data))
    if sheet_name is None:
        candidate_names = [
            metadata.name
            for metadata in workbook.sheets_metadata
            if metadata.visible == SheetVisibleEnum.Visible
        ] or workbook.sheet_names
    else:
        check_choice("sheet", sheet_name, workbook.sheet_names)
        candidate_names = [sheet_name]
    is_open_document = b"opendocument" in data[:200]  # Calamine cannot list its merged cells
    sheets = [
        workbook.get_sheet_by_name(name, load_merged_cells=not is_open_document)
        for name in candidate_names
    ]
    sheets = [sheet for sheet in sheets if sheet.height] or sheets
    largest = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    check_table_shape(largest.height, largest.width)
    rows = [list(map(_format_cell, row)) for row in largest.to_python(skip_empty_area=False)]
    _fill_merged_cells(rows, largest.merged_cell_ranges or ())
    if len(sheets) == 1:
        return CellGrid.from_rows(rows)
    note = Note(
        f"The largest sheet, {largest.name!r}, is used. Pass {format_option('sheet')} to select "
        "another.",
        code="largest_sheet_selected",
    )
    return CellGrid.from_rows(rows, (note,))


def _check_uncompressed_size(data: bytes, source_name: str) -> None:
    if zipfile.is_zipfile(BytesIO(data)):
        with zipfile.ZipFile(BytesIO(data)) as archive:
            byte_count = sum(member.file_size for member in archive.infolist())
        check_file_size(f"{source_name}, uncompressed,", byte_count)


def _fill_merged_cells(rows: list[list[str]], merged_ranges: Iterable[_CellRange]) -> None:
    """Copy the value of each merged range to every row that it spans, in place."""
    for (top, left), (bottom, _) in merged_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, timedelta):
        return _format_duration(cell)
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)


def _format_duration(duration: timedelta) -> str:
    minutes, seconds = divmod(abs(duration.total_seconds()), 60)
    sign = "-" if duration < timedelta(0) else ""
    return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
