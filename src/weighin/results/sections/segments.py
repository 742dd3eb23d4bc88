"""The section that compares importance between segments."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from weighin.results.records.differences import subtract_results
from weighin.results.records.formatting import join_names
from weighin.results.records.importance import ImportanceRecord
from weighin.results.records.truncation import truncate_middle
from weighin.results.sections.importance import build_importance_chart, format_intervals
from weighin.results.sections.layout import FEATURE_HEADER, Column, DisplayTable, Section
from weighin.stats.intervals import apply_benjamini_hochberg

MAX_SEGMENT_LABEL_WIDTH = 18

_MAX_DESCRIBED_FEATURE_COUNT = 3


def build_segment_section(
    result: ImportanceRecord, figure_name: str = "segments", max_row_count: int | None = None
) -> Section:
    segments = result.segments or {}
    columns = [
        Column(
            f"{truncate_middle(label, MAX_SEGMENT_LABEL_WIDTH)} (n={segment.rows:,})",
            segment.format_values(segment.values),
            segment.values,
            details=format_intervals(segment),
        )
        for label, segment in segments.items()
    ]
    title = f"{result.title} by {result.by}"
    has_intervals = any(segment.has_intervals for segment in segments.values())
    suffix = " (95% confidence interval)" if has_intervals else ""
    table = DisplayTable(
        result.features,
        columns,
        result.order[:max_row_count],
        f"{title}: {result.display_meaning}{suffix}.",
        pinned_rows=result.probes,
        row_header="pair" if result.pairs else FEATURE_HEADER,
    )
    chart = build_importance_chart(result, "segments", "Importance in each segment", figure_name)
    sentences = list(_describe_segment_differences(result))
    return Section(title, sentences, charts=[chart], table=table, is_in_summary=True)


def _describe_segment_differences(result: ImportanceRecord) -> Iterator[str]:
    """Test with Bonferroni's correction over segment pairs and FDR control over features."""
    segments = result.segments or {}
    testable_labels = [label for label in segments if segments[label].influence is not None]
    label_pairs = list(combinations(testable_labels, 2))
    if not label_pairs:
        return
    contrasts = [
        subtract_results(segments[first], segments[second], (str(first), str(second)))
        for first, second in label_pairs
    ]
    p_values = np.nan_to_num(np.array([contrast.p_values for contrast in contrasts]), nan=1.0)
    is_significant = apply_benjamini_hochberg(len(label_pairs) * p_values.min(axis=0))
    feature_indices = [
        index
        for index in result.order
        if is_significant[index] and result.features[index] != result.by
    ]
    if not feature_indices:
        yield "No difference between the segments is statistically significant."
    for feature_index in feature_indices[:_MAX_DESCRIBED_FEATURE_COUNT]:
        pair_index = int(p_values[:, feature_index].argmin())
        larger, smaller = label_pairs[pair_index]
        if contrasts[pair_index].values[feature_index] <= 0:
            larger, smaller = smaller, larger
        yield (
            f"{result.features[feature_index]} is more important where {result.by} is {larger} "
            f"than where it is {smaller}."
        )
    if remaining_indices := feature_indices[_MAX_DESCRIBED_FEATURE_COUNT:]:
        names = [result.features[index] for index in remaining_indices]
        yield f"The segments also differ significantly in {join_names(names)}."
