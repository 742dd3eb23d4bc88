"""Plots of one method's importance values."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from weighin.core.arrays import Array, FloatArray, IntArray
from weighin.core.errors import WeighinError
from weighin.core.method_registry import METHODS
from weighin.core.option_names import format_option
from weighin.core.validation import check_choice
from weighin.results.plots.feature_axis import (
    MAX_FEATURE_COUNT,
    compute_figure_height,
    label_feature_axis,
)
from weighin.results.plots.style import (
    BLUE,
    GRAY,
    ORANGE,
    PALETTE_SIZE,
    LegendEntry,
    apply_grid_style,
    create_axes,
    draw_legend,
    draw_zero_line,
    format_label,
    format_labels,
    get_root_figure,
    get_series_style,
    shade_alternate_rows,
)
from weighin.results.records.importance import SIGNIFICANT_VERDICTS, ImportanceRecord, Verdict

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_OUTPUT_COUNT = 20
_MAX_SEGMENTED_FEATURE_COUNT = 10
_MAX_LAG_TICK_COUNT = 12
_MAX_OUTPUT_SCALE_RATIO = 10  # beyond this, a common color scale would hide the smaller outputs
_MIN_NEGATIVE_FRACTION = 0.1  # of the largest magnitude, for a diverging color map
_NONSIGNIFICANT_BAR_COLOR = "#bbbbbb"
_NONSIGNIFICANT_LABEL = "not significant"


def create_importance_figure(result: ImportanceRecord, kind: str | None = None) -> Figure:
    return get_root_figure(plot_importance(result, kind=kind, use_pyplot=False))


def plot_importance(
    result: ImportanceRecord,
    ax: Axes | None = None,
    kind: str | None = None,
    *,
    use_pyplot: bool = True,
) -> Axes:
    kind = kind or ("segments" if result.segments else "lags" if result.lags else "ranking")
    _check_kind(result, kind)
    ax = ax or create_axes(_compute_height(result, kind), use_pyplot=use_pyplot)
    _DRAW_FUNCTIONS[kind](result, ax)
    return ax


def _check_kind(result: ImportanceRecord, kind: str) -> None:
    check_choice("kind", kind, _DRAW_FUNCTIONS)
    if kind == "outputs" and result.by_output is None:
        raise WeighinError(
            f"kind='outputs' requires per-output values, but this {result.method} result has none.",
            code="no_output_values",
        )
    if kind == "lags" and not result.lags:
        raise WeighinError(
            f"kind='lags' requires a result computed with {format_option('lags=True')}.",
            code="no_lags",
        )
    if kind == "segments" and not result.segments:
        raise WeighinError(
            f"kind='segments' requires a result computed with {format_option('by')}.",
            code="no_segments",
        )


def _compute_height(result: ImportanceRecord, kind: str) -> float:
    feature_count = len(result.features)
    if kind == "segments":
        row_height = 0.15 + 0.12 * min(len(result.segments or ()), PALETTE_SIZE)
        return compute_figure_height(min(feature_count, _MAX_SEGMENTED_FEATURE_COUNT), row_height)
    if kind == "lags":
        return compute_figure_height(feature_count // (result.lags or 1))
    return compute_figure_height(feature_count)


def _draw_ranking(result: ImportanceRecord, ax: Axes) -> None:
    feature_indices = label_feature_axis(result, ax)
    verdicts = np.full(len(result.features), Verdict.YES) if result.words is None else result.words
    draw_zero_line(ax)
    draw_values = _draw_intervals if result.has_intervals else _draw_bars
    entries = draw_values(result, feature_indices, verdicts[feature_indices], ax)
    if result.probes:
        probe_value = max(result.values[result.features.index(name)] for name in result.probes)
        probe_line = ax.axvline(
            float(result.shown(probe_value)), color=ORANGE, linestyle="--", linewidth=1.2
        )
        entries.append(LegendEntry(probe_line, "random probe"))
    if entries:
        draw_legend(ax, entries)
    _label_value_axis(result, result.title, result.has_intervals, ax)


def _draw_bars(
    result: ImportanceRecord, feature_indices: IntArray, verdicts: Array, ax: Axes
) -> list[LegendEntry]:
    positions = np.arange(len(feature_indices))
    values = result.shown(result.values[feature_indices])
    is_significant = np.isin(verdicts, SIGNIFICANT_VERDICTS)
    colors = np.where(is_significant, np.where(values < 0, ORANGE, BLUE), _NONSIGNIFICANT_BAR_COLOR)
    ax.barh(positions, np.nan_to_num(values), 0.62, color=colors)
    entries = []
    if not is_significant.all():
        (handle,) = ax.plot([], [], "s", color=_NONSIGNIFICANT_BAR_COLOR)
        entries.append(LegendEntry(handle, _NONSIGNIFICANT_LABEL))
    if result.by_model is not None:
        model_count = result.by_model.shape[1]
        (handle,) = ax.plot(
            result.shown(result.by_model[feature_indices]).ravel(),
            np.repeat(positions, model_count),
            "|",
            color="#222222",
            markersize=7,
            alpha=0.7,
        )
        entries.append(LegendEntry(handle, f"each of {model_count} models"))
    return entries


def _draw_intervals(
    result: ImportanceRecord, feature_indices: IntArray, verdicts: Array, ax: Axes
) -> list[LegendEntry]:
    positions = np.arange(len(feature_indices))
    values = result.shown(result.values[feature_indices])
    low, high = result.shown(np.array([result.low, result.high])[:, feature_indices])
    is_significant = np.isin(verdicts, SIGNIFICANT_VERDICTS)
    ax.hlines(positions, low, high, colors=np.where(is_significant, BLUE, GRAY).tolist(), lw=2)
    marker_groups = (
        (verdicts == Verdict.YES, "significant", "o", BLUE, BLUE),
        (verdicts == Verdict.SHARED, "shared with other features", "D", "white", BLUE),
        (~is_significant, _NONSIGNIFICANT_LABEL, "o", "white", GRAY),
    )
    entries = []
    for mask, label, marker, face_color, edge_color in marker_groups:
        (handle,) = ax.plot(
            values[mask], positions[mask], marker, markerfacecolor=face_color, color=edge_color
        )
        if mask.any() and result.words is not None:
            entries.append(LegendEntry(handle, label))
    return entries


def _draw_segments(result: ImportanceRecord, ax: Axes) -> None:
    segments = result.segments or {}
    feature_indices = label_feature_axis(result, ax, _MAX_SEGMENTED_FEATURE_COUNT)
    entries = []
    for index, (label, segment) in enumerate(segments.items()):
        offset = 0.8 * (index - (len(segments) - 1) / 2) / len(segments)
        positions = np.arange(len(feature_indices)) + offset
        style = get_series_style(index)
        if segment.has_intervals:
            low, high = segment.shown(np.array([segment.low, segment.high])[:, feature_indices])
            ax.hlines(positions, low, high, colors=style.color)
        values = segment.shown(segment.values[feature_indices])
        (handle,) = ax.plot(values, positions, style.marker, color=style.color, markersize=5)
        entries.append(LegendEntry(handle, str(label)))
    shade_alternate_rows(ax, len(feature_indices))
    draw_zero_line(ax)
    draw_legend(ax, entries)
    has_intervals = any(segment.has_intervals for segment in segments.values())
    title = f"{result.title} by {format_label(result.by, 24)}"
    _label_value_axis(result, title, has_intervals, ax)


def _label_value_axis(result: ImportanceRecord, title: str, has_intervals: bool, ax: Axes) -> None:
    if METHODS[result.method].is_fraction:
        ax.xaxis.set_major_formatter(lambda fraction, _: f"{100 * fraction:g}%")
    apply_grid_style(ax, "x")
    suffix = ", with 95% confidence intervals" if has_intervals else ""
    ax.set_title(title + suffix, loc="left", fontsize=11, wrap=True)
    ax.set_xlabel(format_label(result.display_meaning, 120), wrap=True)


def _draw_outputs(result: ImportanceRecord, ax: Axes) -> None:
    assert result.by_output is not None
    feature_indices = label_feature_axis(result, ax)
    output_order = np.argsort(-_compute_magnitudes(result.by_output).max(axis=0))
    output_indices = np.sort(output_order[:_MAX_OUTPUT_COUNT])
    values = result.by_output[np.ix_(feature_indices, output_indices)]
    scales = _compute_magnitudes(values).max(axis=0)
    if scales.max() > _MAX_OUTPUT_SCALE_RATIO * scales[scales > 0].min(initial=np.inf):
        values = values / np.where(scales > 0, scales, 1)
        ax.set_xlabel("each column is scaled by its maximum")
    _draw_heatmap(result, values, ax)
    labels = format_labels([result.outputs[index] for index in output_indices], 18)
    ax.set_xticks(range(len(labels)), labels, rotation=30, ha="right")


def _draw_lags(result: ImportanceRecord, ax: Axes) -> None:
    lag_count = result.lags or 1
    values = result.values.reshape(-1, lag_count)
    variable_order = np.argsort(-_compute_magnitudes(values).sum(axis=1), kind="stable")
    variable_indices = variable_order[:MAX_FEATURE_COUNT]
    _draw_heatmap(result, values[variable_indices], ax)
    names = [result.features[index * lag_count].rpartition("[t-")[0] for index in variable_indices]
    ax.set_yticks(range(len(names)), format_labels(names))
    ticks = range(lag_count - 1, -1, -(lag_count // _MAX_LAG_TICK_COUNT + 1))
    ax.set_xticks(ticks, [str(lag_count - 1 - tick) for tick in ticks])
    ax.set_xlabel("lag (time steps before the last)")


def _draw_heatmap(result: ImportanceRecord, values: FloatArray, ax: Axes) -> None:
    max_magnitude = _compute_magnitudes(values).max() or 1.0
    is_signed = np.nan_to_num(values).min() < -_MIN_NEGATIVE_FRACTION * max_magnitude
    image = ax.imshow(
        values,
        aspect="auto",
        cmap="PuOr" if is_signed else "Blues",
        vmin=-max_magnitude if is_signed else 0,
        vmax=max_magnitude,
    )
    ax.figure.colorbar(image, ax=ax)
    title = format_label(f"{result.title}: {result.meaning}", 120)
    ax.set_title(title, loc="left", fontsize=9, wrap=True)


def _compute_magnitudes(values: FloatArray) -> FloatArray:
    return np.asarray(np.nan_to_num(np.abs(values)))


_DRAW_FUNCTIONS = {
    "ranking": _draw_ranking,
    "outputs": _draw_outputs,
    "lags": _draw_lags,
    "segments": _draw_segments,
}
