"""The format-independent elements of a report, which every writer renders."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from weighin.core.arrays import Array, FloatArray, IntArray
from weighin.core.notes import Note, filter_warnings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEATURE_HEADER = "feature"


@dataclass(frozen=True, eq=False)
class Column:
    title: str
    cells: list[str]
    sort_keys: Array | None = None
    is_optional: bool = False  # omitted if the table would be too wide for the terminal
    details: list[str] | None = None  # displayed in parentheses after the cells
    short_title: str = ""  # replaces `title` if the table would be too wide for the terminal

    @cached_property
    def full_cells(self) -> list[str]:
        """The cells with their details."""
        if self.details is None:
            return self.cells
        return [f"{cell} ({detail})" for cell, detail in zip(self.cells, self.details, strict=True)]


@dataclass(frozen=True, eq=False)
class DisplayTable:
    row_names: tuple[str, ...]
    columns: list[Column]
    row_order: IntArray  # the indices of the displayed rows
    caption: str = ""
    bar_values: FloatArray | None = None
    pinned_rows: tuple[str, ...] = ()  # the names of rows that truncation never removes
    is_in_summary: bool = True  # whether the terminal and notebooks display the table
    row_header: str = FEATURE_HEADER

    @property
    def header_cells(self) -> list[str]:
        return [self.row_header, *(column.title for column in self.columns)]

    def get_row_cells(self, row_index: int) -> list[str]:
        cells = (column.full_cells[row_index] for column in self.columns)
        return [self.row_names[row_index], *cells]


@dataclass(frozen=True, eq=False)
class Chart:
    alt_text: str
    create_figure: Callable[[], Figure]  # called only by the writers that include images
    is_wide: bool = False
    name: str = ""  # the value of `figure` that selects the chart in `save`


@dataclass(frozen=True, eq=False)
class Section:
    title: str
    sentences: Sequence[str] = ()
    warnings: Sequence[Note] = ()
    caption: str = ""  # displayed in HTML only
    charts: Sequence[Chart] = ()
    panels: Sequence[Chart] = ()  # small charts in a grid
    table: DisplayTable | None = None
    notes: Sequence[Note] = ()
    settings: Sequence[tuple[str, str]] = ()  # names and values
    is_in_summary: bool = False  # whether the terminal and notebooks display the section


def build_title_section(title: str, notes: Sequence[Note]) -> Section:
    return Section(title, warnings=filter_warnings(notes))


def build_note_sections(notes: Sequence[Note]) -> list[Section]:
    """Return a section that lists `notes`, or no section if there are none."""
    return [Section("Notes", notes=notes)] if notes else []
