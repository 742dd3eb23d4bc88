"""The section that compares the rankings of several methods."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from weighin.core.method_registry import METHODS
from weighin.results.plots.report import create_report_figure
from weighin.results.records.formatting import join_names
from weighin.results.records.importance import ImportanceRecord
from weighin.results.records.report import ReportRecord
from weighin.results.sections.layout import Chart, Column, DisplayTable, Section

_MAX_DISAGREEMENT_RANK = 10  # a disagreement is reported only if the best rank is at most this
_MIN_RANK_DIFFERENCE = 3
_MAX_REDUNDANT_FRACTION = 0.25  # conditional importance relative to permutation importance


def build_method_comparison_section(report: ReportRecord) -> Section:
    chart = Chart(
        "The importance according to each method; the table below contains the values",
        partial(create_report_figure, report, "methods"),
        name="methods",
    )
    return Section(
        "Comparison of methods",
        list(_describe_agreement(report)),
        charts=[chart],
        table=_build_table(report),
        is_in_summary=True,
    )


def _build_table(report: ReportRecord) -> DisplayTable:
    primary_result = report.primary_result
    if primary_result.by_model is None:
        caption = "Importance (rank) according to each method."
    else:
        caption = (
            "Importance ± standard deviation (rank; range of ranks) according to each method, over "
            f"{primary_result.by_model.shape[1]} trained models."
        )
    return DisplayTable(
        primary_result.features,
        [_build_method_column(result) for result in report.compared],
        primary_result.shown_order,
        caption,
        is_in_summary=report.has_requested_methods or "rows" not in report.settings,
    )


def _build_method_column(result: ImportanceRecord) -> Column:
    cells = result.format_values(result.values)
    ranks = ["-" if np.isnan(rank) else f"{rank:.0f}" for rank in result.ranks(result.values)]
    if result.by_model is not None:
        standard_deviations = result.written(result.shown(result.by_model).std(axis=1, ddof=1))
        for index, model_ranks in enumerate(np.nan_to_num(result.ranks(result.by_model))):
            cells[index] += f" ± {standard_deviations[index]}"
            if np.ptp(model_ranks):
                ranks[index] += f"; {model_ranks.min():.0f}-{model_ranks.max():.0f}"
    return Column(result.title, cells, result.values, details=ranks)


def _describe_agreement(report: ReportRecord) -> Iterator[str]:
    methods = [result.method for result in report.compared]
    probes = list(report.primary_result.probes)
    ranks = report.ranks()[methods].drop(index=probes).rank(method="min")
    yield _describe_top_ranks(ranks)
    yield from _describe_largest_disagreement(ranks)
    yield from _describe_redundancy(report)


def _describe_top_ranks(ranks: pd.DataFrame) -> str:
    titles_by_top_feature: dict[str, list[str]] = {}
    for method, method_ranks in ranks.dropna(axis=1, how="all").items():
        titles_by_top_feature.setdefault(method_ranks.idxmin(), []).append(METHODS[method].title)
    if len(titles_by_top_feature) == 1:
        quantifier = "Both" if len(ranks.columns) == 2 else f"All {len(ranks.columns)}"
        return f"{quantifier} methods rank {next(iter(titles_by_top_feature))} first."
    top_features = "; ".join(
        f"{name} for {join_names(titles)}" for name, titles in titles_by_top_feature.items()
    )
    return f"The methods disagree on the top feature: {top_features}."


def _describe_largest_disagreement(ranks: pd.DataFrame) -> Iterator[str]:
    best_ranks = ranks.min(axis=1)
    differences = (ranks.max(axis=1) - best_ranks)[best_ranks <= _MAX_DISAGREEMENT_RANK]
    if differences.max() >= max(_MIN_RANK_DIFFERENCE, min(len(ranks), 20) / 3):
        feature_ranks = ranks.loc[differences.idxmax()]
        yield (
            f"They disagree most on {feature_ranks.name}, which has rank "
            f"{feature_ranks.min():.0f} for {METHODS[feature_ranks.idxmin()].title} and "
            f"{feature_ranks.max():.0f} for {METHODS[feature_ranks.idxmax()].title}."
        )


def _describe_redundancy(report: ReportRecord) -> Iterator[str]:
    permutation, conditional = report.find_result("permutation"), report.find_result("conditional")
    if permutation is None or conditional is None or permutation.matters is None:
        return
    is_redundant = permutation.matters & (
        conditional.values < _MAX_REDUNDANT_FRACTION * permutation.values
    )
    if names := [permutation.features[index] for index in permutation.order if is_redundant[index]]:
        yield (
            f"Most of the information in {join_names(names)} is also in other features: "
            "conditional importance is less than a quarter of permutation importance."
        )
