"""Plots of effect curves and partial dependence surfaces."""

from __future__ import annotations

from math import ceil
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from weighin.core.validation import check_choice
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.results.plots.style import (
    DARK_GRAY,
    PALETTE_SIZE,
    LegendEntry,
    apply_grid_style,
    create_axes,
    create_figure,
    draw_legend,
    format_label,
    format_labels,
    get_root_figure,
    get_series_style,
)
from weighin.results.records.effects import Curve, EffectsRecord, GridPoints, Surface
from weighin.results.records.formatting import format_feature_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_PANEL_COUNT = 12
_MAX_PANEL_COLUMN_COUNT = 3
_SURFACE_TICK_COUNT = 6
_OVERALL_STYLE_INDEX = PALETTE_SIZE - 1  # gray
# Tick labels are rotated if their total length exceeds these numbers of characters.
_MAX_CURVE_TICK_CHARACTERS = 18
_MAX_SURFACE_TICK_CHARACTERS = 45
_MAX_SLANTED_TICK_COUNT = 8
_Y_MARGIN_FRACTION = 0.06


class _Series(NamedTuple):
    """One line of a plot, which is a column of `curve.values`."""

    label: str
    style_index: int
    curve: Curve
    line_index: int


def plot_effects(
    effects: EffectsRecord,
    ax: Axes | None = None,
    feature: str | tuple[str, str] | None = None,
) -> Axes | Figure:
    if isinstance(feature, tuple) or not effects.curves:
        pair = feature or effects.surfaces[0].features
        check_choice("pair", pair, effects.surface_by_pair)
        assert isinstance(pair, tuple)
        ax = ax or create_axes(4.0, use_pyplot=True)
        _draw_surface(effects, effects.surface_by_pair[pair], ax)
        return ax
    if feature is None and ax is None:
        return _create_panel_grid(effects, use_pyplot=True)
    feature = select_top_curves(effects)[0].feature if feature is None else feature
    check_choice("feature", feature, effects.features)
    ax = ax or create_axes(3.4, 5.5, use_pyplot=True)
    _draw_curve(effects, effects.curve_by_feature[feature], ax, include_legend=True)
    return ax


def create_effects_figure(effects: EffectsRecord) -> Figure:
    if not effects.curves:
        return create_surface_figure(effects, effects.surfaces[0])
    return _create_panel_grid(effects, use_pyplot=False)


def create_curve_figure(effects: EffectsRecord, curve: Curve) -> Figure:
    height, width = (3.3, 4.2) if has_multiple_series(effects) else (2.5, 3.2)
    ax = create_axes(height, width, use_pyplot=False)
    _draw_curve(effects, curve, ax, include_legend=True)
    return get_root_figure(ax)


def create_surface_figure(effects: EffectsRecord, surface: Surface) -> Figure:
    ax = create_axes(4.0, use_pyplot=False)
    _draw_surface(effects, surface, ax)
    return get_root_figure(ax)


def select_top_curves(effects: EffectsRecord) -> list[Curve]:
    """Return the curves with the largest ranges, overall or in any segment."""

    def compute_max_range(curve: Curve) -> float:
        return max(series.curve.effect_range for series in _list_series(effects, curve))

    return sorted(effects.curves, key=compute_max_range, reverse=True)[:_MAX_PANEL_COUNT]


def has_multiple_series(effects: EffectsRecord) -> bool:
    return len(effects.lines) > 1 or bool(effects.segments)


def _create_panel_grid(effects: EffectsRecord, *, use_pyplot: bool) -> Figure:
    curves = select_top_curves(effects)
    column_count = min(len(curves), _MAX_PANEL_COLUMN_COUNT)
    row_count = ceil(len(curves) / column_count)
    legend_height = 1.0 if has_multiple_series(effects) else 0.0
    figure = create_figure(
        2.5 * row_count + legend_height, 3.1 * column_count, use_pyplot=use_pyplot
    )
    legend_curve = next(
        (curve for curve in reversed(curves) if curve.feature != effects.by), curves[-1]
    )
    for panel_number, curve in enumerate(curves, 1):
        ax = figure.add_subplot(row_count, column_count, panel_number)
        _draw_curve(effects, curve, ax, include_legend=curve is legend_curve)
    return figure


def _list_series(effects: EffectsRecord, curve: Curve) -> list[_Series]:
    """Return one series per line or, with segments, the dominant line of each segment."""
    if effects.segments and curve.feature == effects.by:  # nearly constant within a segment
        return [_Series("all rows", _OVERALL_STYLE_INDEX, curve, curve.dominant_line_index)]
    segment_series = [
        _Series(
            str(label),
            index,
            segment.curve_by_feature[curve.feature],
            curve.dominant_line_index,
        )
        for index, (label, segment) in enumerate((effects.segments or {}).items())
        if curve.feature in segment.curve_by_feature
    ]
    return segment_series or [
        _Series(name, index, curve, index)
        for index, name in enumerate(effects.lines[:PALETTE_SIZE])
    ]


def _draw_curve(effects: EffectsRecord, curve: Curve, ax: Axes, *, include_legend: bool) -> None:
    entries = [_draw_series(series, ax) for series in _list_series(effects, curve)]
    if curve.is_categorical:
        _label_categories(curve.grid, ax)
    else:
        ax.locator_params(axis="x", nbins=4)
    if curve.rug is not None:
        ax.plot(
            curve.rug,
            np.full(len(curve.rug), 0.02),
            "|",
            markersize=6,
            transform=ax.get_xaxis_transform(),
            color=DARK_GRAY,
            alpha=0.5,
        )
    ax.set_ylim(*_compute_common_limits(effects))
    title = format_labels(effects.features, 30)[effects.features.index(curve.feature)]
    ax.set_title(title, loc="left", fontsize=10)
    quantity = effects.scale or "prediction"
    y_label = f"effect on the {quantity}" if effects.kind == "ale" else quantity
    if effects.segments and len(effects.lines) > 1:
        y_label += f"\n(output {format_label(effects.lines[curve.dominant_line_index], 24)})"
    ax.set_ylabel(y_label, fontsize=9)
    ax.tick_params(labelsize=8)
    apply_grid_style(ax, "y")
    if include_legend and has_multiple_series(effects):
        draw_legend(ax, entries, title=effects.by)


def _draw_series(series: _Series, ax: Axes) -> LegendEntry:
    curve, style = series.curve, get_series_style(series.style_index)
    x = np.arange(len(curve.grid)) if curve.is_categorical else np.array(curve.grid)
    if curve.low is not None and curve.high is not None:
        low, high = curve.low[:, series.line_index], curve.high[:, series.line_index]
        if curve.is_categorical:
            ax.vlines(x, low, high, color=style.color, alpha=0.5)
        else:
            ax.fill_between(x, low, high, color=style.color, alpha=0.18, linewidth=0)
    (handle,) = ax.plot(
        x,
        curve.values[:, series.line_index],
        color=style.color,
        marker=style.marker,
        linestyle="none" if curve.is_categorical else style.line_style,
        markersize=6 if curve.is_categorical else 2.5,
    )
    return LegendEntry(handle, series.label)


def _label_categories(categories: GridPoints, ax: Axes) -> None:
    labels = format_labels([str(category) for category in categories], 14)
    positions = range(len(labels))
    if sum(map(len, labels)) <= _MAX_CURVE_TICK_CHARACTERS:
        ax.set_xticks(positions, labels)
    elif len(labels) <= _MAX_SLANTED_TICK_COUNT:
        ax.set_xticks(positions, labels, rotation=40, ha="right")
    else:
        ax.set_xticks(positions, labels, rotation=90, ha="center")
    ax.set_xlim(-0.5, len(labels) - 0.5)


def _compute_common_limits(effects: EffectsRecord) -> tuple[float, float]:
    """Return y limits that cover all curves, so that effect sizes are comparable across panels."""
    sources: list[EffectsRecord] = [effects, *(effects.segments or {}).values()]
    arrays = [
        array.ravel()
        for source in sources
        for curve in source.curves
        for array in (curve.values, curve.low, curve.high)
        if array is not None
    ]
    values = np.concatenate(arrays)
    values = values[np.isfinite(values)]
    if not len(values):
        return -1.0, 1.0
    margin = _Y_MARGIN_FRACTION * np.ptp(values) or 1.0
    return values.min() - margin, values.max() + margin


def _draw_surface(effects: EffectsRecord, surface: Surface, ax: Axes) -> None:
    """Draw equally sized cells, which cover similar row counts since grid points are quantiles."""
    line_index = surface.dominant_line_index
    image = ax.imshow(surface.values[..., line_index].T, origin="lower", aspect="auto")
    ax.plot(*np.nonzero(surface.counts == 0), "x", color="white", markersize=3, alpha=0.7)
    for axis, name, grid in zip((ax.xaxis, ax.yaxis), surface.features, surface.grids, strict=True):
        tick_count = len(grid) if isinstance(grid[0], str) else _SURFACE_TICK_COUNT
        ticks = select_evenly_spaced_rows(len(grid), tick_count)
        labels = format_labels([format_feature_value(grid[index]) for index in ticks], 16)
        axis.set_ticks(ticks, labels, fontsize=8)
        axis.set_label_text(format_label(name, 40))
    if sum(len(label.get_text()) for label in ax.get_xticklabels()) > _MAX_SURFACE_TICK_CHARACTERS:
        ax.tick_params("x", labelrotation=90)
    colorbar_label = f"mean {effects.scale or 'prediction'}"
    if len(effects.lines) > 1:
        colorbar_label += f": {format_label(effects.lines[line_index], 24)}"
    ax.figure.colorbar(image, ax=ax, label=colorbar_label)
    suffix = "" if surface.counts.all() else " (× marks cells without data)"
    ax.set_title(f"Partial dependence{suffix}", loc="left", fontsize=9)
