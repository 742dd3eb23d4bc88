"""Render a result as text that fits 80 columns."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from rich.cells import cell_len, set_cell_size

from weighin.core.arrays import FloatArray
from weighin.core.notes import Note, NoteKind, filter_warnings
from weighin.core.option_names import format_option
from weighin.results.records.formatting import escape_control_characters
from weighin.results.records.truncation import truncate_middle, truncate_uniquely
from weighin.results.sections.layout import FEATURE_HEADER, Column, DisplayTable, Section
from weighin.results.writers.protocol import Renderable

LINE_WIDTH = 80

_MAX_ROW_COUNT = 50
_COLUMN_SPACING = 2
_MAX_CELL_WIDTH = 28
_MIN_NAME_WIDTH = 7
_MAX_NAME_WIDTH = 28
_SPLIT_TABLE_NAME_WIDTH = 16
_MIN_BAR_WIDTH = 4
_MAX_BAR_WIDTH = 16
_RESERVED_BAR_WIDTH = 6  # optional columns are dropped until this much remains for the bars
_FULL_BLOCK = "█"
_PARTIAL_BLOCKS = " ▏▎▍▌▋▊▉"  # in steps of one eighth
_ASCII_REPLACEMENTS = str.maketrans(
    {_FULL_BLOCK: "#", "…": "~", "±": "~", "×": "x"} | dict.fromkeys(_PARTIAL_BLOCKS, " ")
)
_CYAN_TEMPLATE = "\x1b[36m{}\x1b[39m"
_BOLD_TEMPLATE = "\x1b[1m{}\x1b[0m"


@dataclass(frozen=True)
class _TableLayout:
    columns: list[Column]
    column_widths: list[int]
    name_width: int
    bar_width: int  # 0 if the table has no bars

    def format_line(self, name: str, bar: str, cells: list[str]) -> str:
        line = set_cell_size(name, self.name_width) + (f" {bar}" if self.bar_width else "")
        for cell, width in zip(cells, self.column_widths, strict=True):
            text = truncate_middle(cell, _MAX_CELL_WIDTH)
            line += " " * (width - cell_len(text)) + text
        return line.rstrip()


def render_text(
    result: Renderable,
    *,
    include_notes: bool = True,
    styled: bool = False,
    ascii_only: bool = False,
) -> str:
    """Render the summary sections. `styled` adds ANSI escape codes."""
    lines = [
        line
        for section in result.build_sections()
        if section.is_in_summary
        for line in _render_section(section, styled)
    ]
    if include_notes:
        warnings = filter_warnings(result.notes)
        other_notes = [note for note in result.notes if note not in warnings]
        lines = [*map(format_note, warnings), "", *lines, "", *map(format_note, other_notes)]
    text = re.sub("\n{3,}", "\n\n", "\n".join(lines)).strip("\n")
    return text.translate(_ASCII_REPLACEMENTS) if ascii_only else text


def format_note(note: Note) -> str:
    prefix = "Warning: " if note.kind == NoteKind.WARNING else ""
    return textwrap.fill(
        prefix + escape_control_characters(note),
        LINE_WIDTH,
        initial_indent="- ",
        subsequent_indent="  ",
        break_on_hyphens=False,
    )


def split_wide_table(table: DisplayTable) -> Iterator[DisplayTable]:
    """Split the columns into consecutive tables that each fit beside the row names."""
    name_width = max(len(table.row_header), *map(cell_len, table.row_names))
    available_width = LINE_WIDTH - min(name_width, _SPLIT_TABLE_NAME_WIDTH)
    columns: list[Column] = []
    for column in table.columns:
        if columns and _compute_total_width([*columns, column]) > available_width:
            yield replace(table, columns=columns)
            columns = []
        columns.append(column)
    yield replace(table, columns=columns)


def _render_section(section: Section, styled: bool) -> Iterator[str]:
    table = section.table
    if table and table.is_in_summary:
        yield from ("", *_wrap_sentences([table.caption or section.title]))
        for subtable in split_wide_table(table) if table.bar_values is None else [table]:
            yield from ("", *_render_table(subtable, styled), "")
    yield from _wrap_sentences(section.sentences)


def _wrap_sentences(sentences: Sequence[str]) -> list[str]:
    text = escape_control_characters(" ".join(sentences))
    return textwrap.wrap(text, LINE_WIDTH, break_on_hyphens=False)


def _render_table(table: DisplayTable, styled: bool) -> Iterator[str]:
    row_indices = [
        row
        for rank, row in enumerate(table.row_order)
        if rank < _MAX_ROW_COUNT or table.row_names[row] in table.pinned_rows
    ]
    names = [table.row_names[row] for row in row_indices]
    layout = _compute_layout(table, names)
    titles = [column.title for column in layout.columns]
    header = layout.format_line(table.row_header, " " * layout.bar_width, titles)
    yield _BOLD_TEMPLATE.format(header) if styled else header
    for row, name in zip(row_indices, truncate_uniquely(names, layout.name_width), strict=True):
        bar = (
            "" if table.bar_values is None else _render_bar(table.bar_values, row, layout.bar_width)
        )
        cells = [column.full_cells[row] for column in layout.columns]
        yield layout.format_line(name, _CYAN_TEMPLATE.format(bar) if styled else bar, cells)
    if omitted_count := len(table.row_order) - len(row_indices):
        option_name = format_option("save")
        yield f"… and {omitted_count} more; a .csv or .html file ({option_name}) lists all rows"


def _compute_layout(table: DisplayTable, names: list[str]) -> _TableLayout:
    name_widths = [cell_len(escape_control_characters(name)) for name in names]
    max_name_width = _MAX_NAME_WIDTH if table.row_header == FEATURE_HEADER else LINE_WIDTH
    preferred_name_width = min(max(len(table.row_header), *name_widths), max_name_width)

    columns = _fit_columns(table.columns, LINE_WIDTH - preferred_name_width - _RESERVED_BAR_WIDTH)
    available_width = LINE_WIDTH - _compute_total_width(columns)
    bar_width = 0
    if table.bar_values is not None:
        available_width -= 1  # the space before the bar
        bar_width = int(
            np.clip(available_width - preferred_name_width, _MIN_BAR_WIDTH, _MAX_BAR_WIDTH)
        )
    name_width = max(min(preferred_name_width, available_width - bar_width), _MIN_NAME_WIDTH)
    return _TableLayout(columns, list(map(_compute_column_width, columns)), name_width, bar_width)


def _fit_columns(columns: list[Column], max_width: int) -> list[Column]:
    """Drop optional columns from the right and abbreviate titles to fit `max_width`."""
    abbreviated = [replace(column, title=column.short_title or column.title) for column in columns]
    indices = list(range(len(columns)))
    for candidate_index in reversed(range(len(columns))):
        total_width = _compute_total_width([abbreviated[index] for index in indices])
        if columns[candidate_index].is_optional and total_width > max_width:
            indices.remove(candidate_index)
    unabbreviated = [columns[index] for index in indices]
    if _compute_total_width(unabbreviated) <= max_width:
        return unabbreviated
    return [abbreviated[index] for index in indices]


def _compute_column_width(column: Column) -> int:
    texts = (truncate_middle(cell, _MAX_CELL_WIDTH) for cell in (column.title, *column.full_cells))
    return _COLUMN_SPACING + max(map(cell_len, texts))


def _compute_total_width(columns: list[Column]) -> int:
    return sum(map(_compute_column_width, columns))


def _render_bar(values: FloatArray, row: int, width: int) -> str:
    lengths = np.nan_to_num(np.maximum(values, 0))
    step_count = round(len(_PARTIAL_BLOCKS) * width * (lengths[row] / (lengths.max() or 1)))
    full_count, remainder = divmod(step_count, len(_PARTIAL_BLOCKS))
    return str(_FULL_BLOCK * full_count + _PARTIAL_BLOCKS[remainder]).ljust(width)[:width]
