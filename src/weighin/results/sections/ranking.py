"""The main section of a report: the features ranked by the first method."""

import numpy as np

from weighin.results.records.formatting import NOT_AVAILABLE, format_numbers
from weighin.results.records.importance import ImportanceRecord, Verdict
from weighin.results.records.report import ReportRecord
from weighin.results.sections.findings import explain_verdicts
from weighin.results.sections.importance import (
    VERDICT_HEADER,
    build_importance_chart,
    build_value_columns,
    format_caption,
)
from weighin.results.sections.layout import Column, DisplayTable, Section

_MIN_MONOTONIC_DIRECTION = 0.3  # a smaller absolute `direction` is displayed as "mixed"


def build_ranking_section(report: ReportRecord) -> Section:
    result = report.primary_result
    alt_text = "Features ranked by importance; the table below contains the values"
    if result.lags:
        charts = [build_importance_chart(result, "lags", alt_text)]
    else:
        charts = [build_importance_chart(result, "ranking", alt_text, name="importance")]
    if result.by_output is not None and len(result.outputs) > 1:
        alt_text = "Importance for each class or output"
        charts.append(build_importance_chart(result, "outputs", alt_text))
    table = DisplayTable(
        result.features,
        [*_build_primary_columns(result), *_build_secondary_columns(report)],
        result.shown_order,
        format_caption(result.title, result),
        bar_values=result.sizes(result.shown(result.values)),
        pinned_rows=result.probes,
    )
    sentences = list(explain_verdicts(result))
    return Section("Feature ranking", sentences, charts=charts, table=table, is_in_summary=True)


def _build_primary_columns(result: ImportanceRecord) -> list[Column]:
    columns = build_value_columns(result, "importance")
    if result.shuffled is not None:
        scores = np.sqrt(result.shuffled) if result.is_rooted else result.shuffled
        columns.append(Column("permuted", format_numbers(scores), result.shuffled))
    verdicts = result.words
    if verdicts is not None:
        sort_keys = 2.0 * (verdicts == Verdict.YES) + (verdicts == Verdict.SHARED)
        is_untested = np.isnan(result.values) & (result.verdicts is None)
        cells = np.where(is_untested, NOT_AVAILABLE, verdicts).tolist()
        columns.append(Column(VERDICT_HEADER, cells, sort_keys, short_title="signif."))
    if result.rank_low is not None and result.rank_high is not None:
        cells = list(map(_format_rank_interval, result.rank_low, result.rank_high))
        columns.append(Column("rank", cells, result.rank_low + result.rank_high, is_optional=True))
    return columns


def _build_secondary_columns(report: ReportRecord) -> list[Column]:
    """Return Garson's fractions and the directions from sensitivity, if the report has them."""
    primary_result = report.primary_result
    columns = []
    garson = report.find_result("garson")
    if garson is not None and garson is not primary_result:
        columns.append(Column(garson.title, garson.format_values(garson.values), garson.values))
    sensitivity = report.find_result("sensitivity")
    if sensitivity is not None and sensitivity.direction is not None:
        cells = list(map(_format_direction, sensitivity.direction))
        is_optional = sensitivity is not primary_result
        columns.append(Column("direction", cells, sensitivity.direction, is_optional))
    return columns


def _format_rank_interval(low: float, high: float) -> str:
    if np.isnan(low):
        return NOT_AVAILABLE
    return f"{low:.0f}" if low == high else f"{low:.0f}-{high:.0f}"


def _format_direction(direction: float) -> str:
    if np.isnan(direction):
        return ""
    if abs(direction) < _MIN_MONOTONIC_DIRECTION:
        return "mixed"
    return "up" if direction > 0 else "down"
