"""Table columns for importance values, and the sections on interactions, contrasts and clusters."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from weighin.core.arrays import BoolArray
from weighin.results.plots.importance import create_importance_figure
from weighin.results.records.formatting import NOT_AVAILABLE, format_percentages, join_names
from weighin.results.records.importance import (
    MIN_PAIR_VARIANCE_FRACTION,
    ImportanceRecord,
    Verdict,
)
from weighin.results.sections.layout import Chart, Column, DisplayTable, Section

VERDICT_HEADER = "significant"

_MAX_CLUSTER_COUNT = 12
_MIN_DISPLAYED_P_VALUE = 0.001


def build_importance_chart(
    result: ImportanceRecord, kind: str, alt_text: str, name: str | None = None
) -> Chart:
    """Return a chart of the plot `kind`. Its `name` defaults to `kind`."""
    create_figure = partial(create_importance_figure, result, kind)
    return Chart(alt_text, create_figure, name=kind if name is None else name)


def build_value_columns(result: ImportanceRecord, title: str) -> list[Column]:
    """Return a column of the values and, if there are any, one of their confidence intervals."""
    columns = [Column(title, result.format_values(result.values), result.values)]
    if intervals := format_intervals(result):
        columns.append(Column("95% CI", intervals, result.low))
    return columns


def format_intervals(result: ImportanceRecord) -> list[str] | None:
    if result.low is None or result.high is None or not result.has_intervals:
        return None
    limits = zip(result.format_values(result.low), result.format_values(result.high), strict=True)
    return [
        NOT_AVAILABLE if NOT_AVAILABLE in (low, high) else f"{low} to {high}"
        for low, high in limits
    ]


def format_caption(title: str, result: ImportanceRecord) -> str:
    suffix = ", with 95% confidence intervals (CI)" if result.has_intervals else ""
    return f"{title}: {result.display_meaning}{suffix}."


def _build_significance_column(is_significant: BoolArray, *, is_optional: bool = False) -> Column:
    cells = np.where(is_significant, Verdict.YES, Verdict.NO).tolist()
    return Column(VERDICT_HEADER, cells, is_significant.astype(float), is_optional)


def build_interaction_section(
    result: ImportanceRecord, charts: Sequence[Chart], max_pair_count: int | None = None
) -> Section:
    variance_fractions = result.values / (result.variance or np.inf)
    columns = build_value_columns(result, "strength")
    columns.append(
        Column("of variance", format_percentages(variance_fractions), variance_fractions)
    )
    if result.matters is not None:
        columns.append(_build_significance_column(result.matters, is_optional=True))
    table = DisplayTable(
        result.features,
        columns,
        result.order[:max_pair_count],
        format_caption("Interactions", result),
        bar_values=result.shown(result.values),
        row_header="pair",
    )
    sentences = [_describe_interactions(result)]
    return Section(
        "Feature interactions", sentences, charts=charts, table=table, is_in_summary=True
    )


def _describe_interactions(result: ImportanceRecord) -> str:
    pairs = result.pairs or ()
    if names := [" with ".join(pairs[index]) for index in result.find_strong_pairs()]:
        return (
            "These features interact in the model, so the effect of one depends on the other: "
            f"{join_names(names, 3)}."
        )
    if result.matters is not None:
        return "No interaction is both substantial and statistically significant in the data."
    if result.values.any():
        return (
            f"No interaction clearly explains more than {MIN_PAIR_VARIANCE_FRACTION:.0%} of the "
            "prediction variance."
        )
    return "No pair interacts: the effects of these features are additive."


def build_contrast_section(result: ImportanceRecord) -> Section:
    assert result.contrast and result.matters is not None and result.p_values is not None
    columns = [
        *build_value_columns(result, "difference"),
        Column("p-value", list(map(_format_p_value, result.p_values)), result.p_values),
        _build_significance_column(result.matters),
    ]
    chart = Chart(
        "The differences, with 95% confidence intervals",
        partial(create_importance_figure, result),
        name="comparison",
    )
    caption = format_caption(result.title, result)
    return Section(
        " versus ".join(result.contrast),
        _describe_contrast(result, result.contrast, result.matters),
        charts=[chart],
        table=DisplayTable(result.features, columns, result.order, caption),
        is_in_summary=True,
    )


def _format_p_value(p_value: float) -> str:
    if np.isnan(p_value):
        return NOT_AVAILABLE
    return f"<{_MIN_DISPLAYED_P_VALUE}" if p_value < _MIN_DISPLAYED_P_VALUE else f"{p_value:.3f}"


def _describe_contrast(
    result: ImportanceRecord, contrast: tuple[str, str], is_significant: BoolArray
) -> list[str]:
    is_between_features = result.features == (" minus ".join(contrast),)
    sentences = []
    for (larger, smaller), sign in ((contrast, 1), (contrast[::-1], -1)):
        is_larger = is_significant & (sign * result.values > 0)
        names = [result.features[index] for index in result.order if is_larger[index]]
        if names and is_between_features:
            sentences.append(f"{larger} is more important than {smaller}.")
        elif names:
            sentences.append(f"More important in {larger} than in {smaller}: {join_names(names)}.")
    return sentences or ["No difference is statistically significant."]


def build_cluster_section(result: ImportanceRecord) -> Section:
    assert result.p_values is not None
    meaning = result.display_meaning.replace("the feature", "the whole cluster")
    table = DisplayTable(
        result.features,
        build_value_columns(result, "importance"),
        np.argsort(result.p_values, kind="stable")[:_MAX_CLUSTER_COUNT],
        f"Jointly significant clusters of correlated features, ordered by p-value: {meaning}.",
        bar_values=result.shown(result.values),
        row_header="cluster",
    )
    return Section("Clusters of correlated features", table=table, is_in_summary=True)
