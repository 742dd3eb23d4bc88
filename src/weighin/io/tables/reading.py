"""Read a file, standard input or a data frame as a `RawTable`."""

import json
import re
import sys
import zipfile
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa

from weighin.core.errors import WeighinError, format_list, wrap_errors
from weighin.core.input_files import register_input_file
from weighin.core.option_names import format_option
from weighin.data.conversion import is_dask_collection, to_frame
from weighin.io.tables.cell_grid import CellGrid
from weighin.io.tables.delimited_text import convert_to_utf8, read_delimited_text
from weighin.io.tables.layout import extract_table
from weighin.io.tables.limits import MAX_FILE_BYTES, check_file_size, check_table_shape
from weighin.io.tables.raw_table import RawTable, deduplicate_names
from weighin.io.tables.typed_files import TYPED_EXTENSIONS, read_typed_file
from weighin.io.tables.workbooks import WORKBOOK_EXTENSIONS, is_workbook, read_workbook

type _PathArgument = str | PathLike[str]

_STANDARD_INPUT = "-"
_COMPRESSED_EXTENSIONS = (".gz", ".bz2", ".zst")
_MARKUP_PREFIX = re.compile(rb"(?i)\s*<(\?xml|!doctype|html|table)")
_JSON_PREFIX = re.compile(rb'\s*(\[\s*[\[{]|\{\s*")')
_JSON_LINES_PREFIX = re.compile(rb"\s*\{.*\}\s*\n\{")


def read_table(source: object, sheet: str | None = None, encoding: str | None = None) -> RawTable:
    """Read `source`: a path, "-" for standard input, or a pandas, Polars or Arrow table."""
    if is_dask_collection(source):
        raise WeighinError(
            "data is a Dask collection, but training needs the rows in memory. Pass "
            "data.compute(), or a sample of it.",
            code="invalid_table_type",
        )
    if not isinstance(source, str | PathLike):
        frame = to_frame(source)
        if frame is None:
            raise WeighinError(
                f"data must be a path or a data frame; got {type(source).__name__}.",
                code="invalid_table_type",
            )
        reject_reader_options("a data frame", sheet=sheet, encoding=encoding)
        return _wrap_frame(frame, is_typed=True)
    source_name = "Standard input" if str(source) == _STANDARD_INPUT else str(source)
    with wrap_errors(f"{source_name} cannot be read as a table", code="unreadable_table"):
        extension = Path(source).suffix.lower()
        if extension in TYPED_EXTENSIONS:
            reject_reader_options(f"a {extension} file", sheet=sheet, encoding=encoding)
            return _wrap_frame(read_typed_file(register_input_file(source)), is_typed=True)
        content = _parse_source(source, source_name, sheet, encoding)
    if isinstance(content, CellGrid):
        return extract_table(content, source_name)
    return _wrap_frame(content, is_typed=False)


def read_cell_grid(path: Path, encoding: str | None = None) -> CellGrid:
    """Read the cells of a text file or workbook without locating a header or data rows."""
    content = _parse_source(path, str(path), None, encoding)
    if not isinstance(content, CellGrid):
        raise WeighinError(
            f"{path} contains JSON; expected delimited text or a workbook.", code="unexpected_json"
        )
    return content


def is_binary_table(path: Path) -> bool:
    """Return whether the extension of `path` denotes a format that has no `encoding` option."""
    return path.suffix.lower() in (*TYPED_EXTENSIONS, *WORKBOOK_EXTENSIONS)


def reject_reader_options(source_description: str, **options: object) -> None:
    """Raise `WeighinError` if any of `options`, which the source cannot apply, is not `None`."""
    for name, value in options.items():
        if value is not None:
            raise WeighinError(
                f"{format_option(name)} does not apply to {source_description}; got {value!r}.",
                code="unsupported_option",
            )


def _parse_source(
    source: _PathArgument, source_name: str, sheet: str | None, encoding: str | None
) -> CellGrid | pd.DataFrame:
    data, extension = _read_bytes(source, source_name)
    if is_workbook(data, extension):
        reject_reader_options("a workbook", encoding=encoding)
        return read_workbook(data, source_name, sheet)
    reject_reader_options("a text file", sheet=sheet)
    data, notes = convert_to_utf8(data, source_name, encoding)
    if _MARKUP_PREFIX.match(data):
        raise WeighinError(
            f"{source_name} contains HTML or XML. Open it in a spreadsheet application, and save "
            "it as .xlsx.",
            code="markup_file",
        )
    if not _JSON_PREFIX.match(data):
        return replace(read_delimited_text(data, source_name), notes=notes)
    if _JSON_LINES_PREFIX.match(data):
        return pd.DataFrame([json.loads(line) for line in data.splitlines() if line.strip()])
    return pd.DataFrame(json.loads(data))


def _read_bytes(source: _PathArgument, source_name: str) -> tuple[bytes, str]:
    """Return the decompressed content of `source` and the file extension of that content."""
    with ExitStack() as stack:
        stream: IO[bytes]
        if str(source) == _STANDARD_INPUT:
            stream, content_name = sys.stdin.buffer, ""
        else:
            path = register_input_file(source)
            check_file_size(source_name, path.stat().st_size)
            stream, content_name = _open_decompressed(path, stack)
        # The size of a pipe or of compressed content is unknown until it has been read.
        data = bytes(stream.read(MAX_FILE_BYTES + 1))
    check_file_size(source_name, len(data))
    return data, Path(content_name).suffix.lower()


def _open_decompressed(path: Path, stack: ExitStack) -> tuple[IO[bytes], str]:
    """Return a stream of the content of `path`, and the file name of that content."""
    extension = path.suffix.lower()
    if extension in _COMPRESSED_EXTENSIONS:
        return stack.enter_context(pa.input_stream(path)), path.stem
    if extension != ".zip":
        return stack.enter_context(path.open("rb")), path.name
    archive = stack.enter_context(zipfile.ZipFile(path))
    member_names = [
        name
        for name in archive.namelist()
        if not (name.endswith("/") or Path(name).name.startswith("."))
    ]
    if len(member_names) != 1:
        raise WeighinError(
            f"{path} must contain exactly one file; it contains "
            f"{format_list(member_names) or 'none'}.",
            code="archive_member_count",
        )
    return stack.enter_context(archive.open(member_names[0])), member_names[0]


def _wrap_frame(frame: pd.DataFrame, *, is_typed: bool) -> RawTable:
    check_table_shape(*frame.shape)
    names, notes = deduplicate_names([str(name) for name in frame.columns])
    row_numbers = pd.RangeIndex(1, len(frame) + 1)
    frame = frame.set_axis(names, axis=1).set_axis(row_numbers)
    return RawTable(frame, notes=notes, is_typed=is_typed)
