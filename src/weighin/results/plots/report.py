"""Plots of a report: the comparison of methods, the network and the model fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from weighin.core.errors import WeighinError
from weighin.core.validation import check_choice
from weighin.results.plots.feature_axis import compute_figure_height, label_feature_axis
from weighin.results.plots.model_fit import plot_model_fit
from weighin.results.plots.network_diagram import plot_network_diagram
from weighin.results.plots.style import (
    LegendEntry,
    apply_grid_style,
    create_axes,
    draw_legend,
    get_root_figure,
    get_series_style,
    shade_alternate_rows,
)
from weighin.results.records.report import ReportRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def create_report_figure(report: ReportRecord, kind: str) -> Figure:
    return get_root_figure(plot_report(report, kind=kind, use_pyplot=False))


def plot_report(
    report: ReportRecord, ax: Axes | None = None, kind: str = "methods", *, use_pyplot: bool = True
) -> Axes:
    check_choice("kind", kind, ("methods", "network", "fit"))
    if kind == "fit":
        if report.fit is None:
            raise WeighinError(
                "kind='fit' requires observed and predicted targets, but this report has none.",
                code="no_model_fit",
            )
        return plot_model_fit(report.fit, ax, use_pyplot=use_pyplot)
    if kind == "network":
        if report.wiring is None:
            raise WeighinError(
                "kind='network' requires the model's weights, but the model ran as a black box.",
                code="no_network",
            )
        return plot_network_diagram(report.wiring, ax, use_pyplot=use_pyplot)
    height = compute_figure_height(len(report.primary_result.features), row_height=0.36)
    ax = ax or create_axes(height, use_pyplot=use_pyplot)
    _draw_methods(report, ax)
    return ax


def _draw_methods(report: ReportRecord, ax: Axes) -> None:
    feature_indices = label_feature_axis(report.primary_result, ax)
    results = report.compared
    entries = []
    for index, result in enumerate(results):
        values = result.sizes(result.values)
        offset = 0.5 * (index - (len(results) - 1) / 2) / len(results)
        style = get_series_style(index)
        (handle,) = ax.plot(
            values[feature_indices] / (np.nan_to_num(np.abs(values)).max() or 1),
            np.arange(len(feature_indices)) + offset,
            style.marker,
            color=style.color,
            markersize=5.5,
        )
        entries.append(LegendEntry(handle, result.title))
    shade_alternate_rows(ax, len(feature_indices))
    apply_grid_style(ax, "x")
    ax.set_xlabel("importance relative to each method's maximum")
    draw_legend(ax, entries)
