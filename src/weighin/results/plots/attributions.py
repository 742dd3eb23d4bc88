"""A waterfall plot of one row's Shapley values, and a beeswarm plot of many rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from weighin.core.arrays import FloatArray
from weighin.core.validation import check_integer
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.results.plots.style import (
    BLUE,
    GRAY,
    ORANGE,
    PINK,
    apply_grid_style,
    create_axes,
    draw_zero_line,
    format_label,
    format_labels,
    get_root_figure,
)
from weighin.results.records.attributions import AttributionsRecord
from weighin.results.records.formatting import format_numbers, format_signed_numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_FEATURE_COUNT = 15
_MAX_ROW_COUNT = 1000
_SWARM_BIN_COUNT = 80


def create_attributions_figure(result: AttributionsRecord) -> Figure:
    return get_root_figure(plot_attributions(result, use_pyplot=False))


def plot_attributions(
    result: AttributionsRecord,
    row: int | None = None,
    output: str | int | None = None,
    ax: Axes | None = None,
    *,
    use_pyplot: bool = True,
) -> Axes:
    row_count = len(result.rows)
    if row is not None:
        row = check_integer("row", row, minimum=-row_count, maximum=row_count - 1)
    elif row_count == 1:
        row = 0
    result = result.of_output(output, row)
    height = 1.5 + 0.32 * min(max(len(result.features), 4), _MAX_FEATURE_COUNT + 1)
    ax = ax or create_axes(height, use_pyplot=use_pyplot)
    labels = _draw_beeswarm(result, ax) if row is None else _draw_waterfall(result, row, ax)
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    apply_grid_style(ax, "x")
    return ax


def _draw_waterfall(result: AttributionsRecord, row: int, ax: Axes) -> list[str]:
    """Draw bars from the base value (bottom) to the prediction (top), and return their labels."""
    order = np.argsort(-np.abs(result.values[row]), kind="stable")
    top_indices, remaining_indices = order[:_MAX_FEATURE_COUNT], order[_MAX_FEATURE_COUNT:]
    contributions = result.values[row, top_indices]
    names = format_labels([result.features[index] for index in top_indices])
    raw_values = [format_label(result.cell(row, index), 16) for index in top_indices]
    labels = [
        f"{name} = {value}" if value else name
        for name, value in zip(names, raw_values, strict=True)
    ]
    if len(remaining_indices):
        contributions = np.append(contributions, result.values[row, remaining_indices].sum())
        labels.append(f"{len(remaining_indices)} more")

    prediction, base_value = result.predictions[row], result.base[row]
    positions = np.arange(len(contributions))
    starts = prediction - contributions.cumsum()
    ax.barh(positions, contributions, 0.66, starts, color=np.where(contributions < 0, ORANGE, BLUE))
    ax.vlines(starts[:-1], positions[:-1], positions[1:], color=GRAY, linewidth=0.7)
    right_edges = np.maximum(starts, starts + contributions)
    for position, text in enumerate(format_signed_numbers(contributions)):
        anchor = (right_edges[position], position)
        ax.annotate(text, anchor, (4, 0), textcoords="offset points", va="center", fontsize=9)
    ax.axvline(base_value, color=GRAY, linestyle="--", linewidth=1, zorder=0)
    ax.use_sticky_edges = False
    ax.margins(x=0.16)
    base_text, prediction_text = format_numbers(np.array([base_value, prediction]))
    title = f"Row {result.rows[row]}: from the base value {base_text} to {prediction_text}"
    ax.set_title(title, loc="left", fontsize=11)
    ax.set_xlabel(format_label(result.subject, 60))
    return labels


def _draw_beeswarm(result: AttributionsRecord, ax: Axes) -> list[str]:
    """Draw one point per row and feature, and return the feature labels."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LinearSegmentedColormap

    feature_indices = result.importance().order[:_MAX_FEATURE_COUNT]
    row_indices = select_evenly_spaced_rows(len(result.rows), _MAX_ROW_COUNT)
    values = result.values[np.ix_(row_indices, feature_indices)]
    bin_width = np.ptp(values) / _SWARM_BIN_COUNT or 1
    colormap = LinearSegmentedColormap.from_list("", [BLUE, PINK, ORANGE]).with_extremes(
        bad="#aaaaaa"
    )
    for position, feature_index in enumerate(feature_indices):
        is_categorical = bool(result.levels[feature_index])
        raw_values = result.data[row_indices, feature_index] * (np.nan if is_categorical else 1)
        ranks = pd.Series(raw_values).rank()
        quantiles = (ranks - ranks.min()) / (ranks.max() - ranks.min())
        ax.scatter(
            values[:, position],
            position + _compute_swarm_offsets(values[:, position], bin_width),
            s=9,
            c=colormap(quantiles.to_numpy()),
            linewidths=0,
            rasterized=True,
        )
    draw_zero_line(ax, zorder=0)
    colorbar = ax.figure.colorbar(ScalarMappable(cmap=colormap), ax=ax, aspect=40)
    colorbar.set_ticks([0, 1], labels=["low", "high"])
    colorbar.set_label("feature value", fontsize=9, labelpad=-14)
    has_categories = any(result.levels[index] for index in feature_indices)
    suffix = " (gray: categorical)" if has_categories else ""
    ax.set_title(f"Shapley values, one point per row{suffix}", loc="left", fontsize=11)
    ax.set_xlabel(format_label(f"contribution to the {result.subject}", 70))
    return format_labels([result.features[index] for index in feature_indices])


def _compute_swarm_offsets(values: FloatArray, bin_width: float) -> FloatArray:
    """Return vertical offsets that stack the points of each bin alternately above and below 0."""
    index_in_bin = pd.Series(values).groupby(np.floor(values / bin_width)).cumcount().to_numpy()
    signed_levels = (-1.0) ** index_in_bin * ((index_in_bin + 1) // 2)
    return np.asarray(0.4 * signed_levels / max(index_in_bin.max() / 2 + 1, 5))
