"""Render a result as a self-contained HTML page, or as an HTML fragment for notebooks."""

from __future__ import annotations

from base64 import b64encode
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.notes import filter_warnings
from weighin.results.records.formatting import escape_control_characters
from weighin.results.sections.layout import Chart, Column, DisplayTable
from weighin.results.writers.images import render_responsive_svg
from weighin.results.writers.protocol import Renderable

if TYPE_CHECKING:
    from jinja2 import Environment

_MAX_NOTEBOOK_ROW_COUNT = 50
_MAX_COLLAPSED_ROW_COUNT = 30
_NAN_SORT_KEY = -1e300


class _Cell(NamedTuple):
    text: str
    detail: str | None
    sort_key: float


class _Row(NamedTuple):
    name: str
    bar_percent: int
    is_negative: bool
    cells: list[_Cell]


def render_html(result: Renderable) -> str:
    template = _create_environment().get_template("report.html")
    return template.render(sections=result.build_sections(), max_row_count=_MAX_COLLAPSED_ROW_COUNT)


def render_notebook_html(result: Renderable) -> str:
    warnings = filter_warnings(result.notes)
    template = _create_environment().get_template("notebook.html")
    return template.render(
        sections=[section for section in result.build_sections() if section.is_in_summary],
        max_row_count=_MAX_NOTEBOOK_ROW_COUNT,
        warnings=warnings,
        notes=[note for note in result.notes if note not in warnings],
    )


@cache
def _create_environment() -> Environment:
    from jinja2 import Environment, PackageLoader

    environment = Environment(
        loader=PackageLoader("weighin.results.writers"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_sanitize_value,
    )
    environment.filters["image_urls"] = _render_image_urls
    environment.filters["table_rows"] = _build_table_rows
    return environment


def _sanitize_value(value: object) -> object:
    return value if hasattr(value, "__html__") else escape_control_characters(value)


def _render_image_urls(chart: Chart) -> list[str | None]:
    """Return the data URLs of the default image and of the one for narrow screens, if any."""
    return [
        f"data:image/svg+xml;base64,{b64encode(svg).decode()}" if svg else None
        for svg in render_responsive_svg(chart.create_figure)
    ]


def _build_table_rows(table: DisplayTable) -> list[_Row]:
    sort_keys = [_get_sort_keys(column) for column in table.columns]
    bar_values = np.where(sort_keys[0] == _NAN_SORT_KEY, 0, sort_keys[0])
    max_magnitude = np.abs(bar_values).max() or 1
    rows = []
    for row in table.row_order:
        cells = [
            _Cell(
                column.cells[row], column.details[row] if column.details else None, float(keys[row])
            )
            for column, keys in zip(table.columns, sort_keys, strict=True)
        ]
        bar_percent = round(100 * (abs(bar_values[row]) / max_magnitude))
        rows.append(_Row(table.row_names[row], bar_percent, bar_values[row] < 0, cells))
    return rows


def _get_sort_keys(column: Column) -> FloatArray:
    if column.sort_keys is None:
        return np.zeros(len(column.cells))
    return np.asarray(np.nan_to_num(column.sort_keys, nan=_NAN_SORT_KEY))
