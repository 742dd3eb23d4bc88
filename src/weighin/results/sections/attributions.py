"""The sections on per-row Shapley values."""

from dataclasses import replace
from functools import partial

import numpy as np

from weighin.results.plots.attributions import create_attributions_figure
from weighin.results.records.attributions import AttributionsRecord
from weighin.results.records.formatting import (
    format_count,
    format_numbers,
    format_scale_suffix,
    format_signed_numbers,
)
from weighin.results.sections.layout import (
    Chart,
    Column,
    DisplayTable,
    Section,
    build_note_sections,
    build_title_section,
)
from weighin.results.sections.segments import build_segment_section

_MAX_EXACT_RELATIVE_ERROR = 1e-6


def build_attributions_sections(result: AttributionsRecord) -> list[Section]:
    section, summary = build_shapley_section(result), result.importance()
    has_segments = summary.segments and len(result.rows) > 1
    return [
        build_title_section(section.title, result.notes),
        replace(section, title="Feature contributions"),
        *([build_segment_section(summary)] if has_segments else []),
        *build_note_sections(result.notes),
    ]


def build_shapley_section(result: AttributionsRecord) -> Section:
    chart = Chart(
        "The contribution of each feature to the prediction",
        partial(create_attributions_figure, result),
        name="shapley",
    )
    if len(result.rows) == 1:
        result = result.of_output(row=0)
        title, table = f"Shapley values for row {result.rows[0]}", _build_row_table(result)
    else:
        title, table = "Shapley values", _build_summary_table(result)
    sentences = [_describe_accuracy(result)]
    return Section(title, sentences, charts=[chart], table=table, is_in_summary=True)


def _build_summary_table(result: AttributionsRecord) -> DisplayTable:
    summary = result.importance()
    return DisplayTable(
        result.features,
        [Column("mean absolute value", format_numbers(summary.values), summary.values)],
        summary.order,
        f"Shapley values: mean absolute contribution{format_scale_suffix(result.scale)} over "
        f"{format_count(summary.rows or len(result.rows), 'row')}.",
        bar_values=summary.values,
        pinned_rows=result.probes,
    )


def _build_row_table(result: AttributionsRecord) -> DisplayTable:
    values, standard_errors = result.values[0], result.standard_errors[0]
    columns = [Column("contribution", format_signed_numbers(values), values)]
    if standard_errors.any():
        cells = format_numbers(standard_errors, reference=values)
        columns.append(Column("std. error", cells, standard_errors))
    raw_values = [result.cell(0, feature_index) for feature_index in range(len(values))]
    columns.append(Column("value", raw_values, result.data[0]))
    prediction, base_value = format_numbers(np.array([result.predictions[0], result.base[0]]))
    return DisplayTable(
        result.features,
        columns,
        np.argsort(-np.abs(values), kind="stable"),
        f"Row {result.rows[0]}: the {result.subject} is {prediction}, compared with "
        f"{base_value} on average (the base value).",
        bar_values=np.abs(values),
    )


def _describe_accuracy(result: AttributionsRecord) -> str:
    relative_error = np.sqrt((result.standard_errors**2).sum() / ((result.values**2).sum() or 1))
    accuracy = (
        f"have a relative Monte Carlo error of {relative_error:.1%}"
        if relative_error > _MAX_EXACT_RELATIVE_ERROR
        else "are exact"
    )
    background_size = format_count(result.background_rows, "row")
    return f"The values {accuracy} for the background set of {background_size}."
