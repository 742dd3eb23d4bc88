"""The sections on effect curves and surfaces."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.results.plots.effects import (
    create_curve_figure,
    create_surface_figure,
    has_multiple_series,
    select_top_curves,
)
from weighin.results.records.effects import EFFECT_TITLES, EffectsRecord, GridPoints, compute_range
from weighin.results.records.formatting import (
    NOT_AVAILABLE,
    format_feature_value,
    format_numbers,
    format_scale_suffix,
)
from weighin.results.records.truncation import truncate_middle
from weighin.results.sections.layout import (
    Chart,
    Column,
    DisplayTable,
    Section,
    build_note_sections,
)
from weighin.results.sections.segments import MAX_SEGMENT_LABEL_WIDTH


class _EffectSummary(NamedTuple):
    name: str
    effect_range: float
    minimum_location: str
    maximum_location: str


def build_effects_sections(effects: EffectsRecord) -> list[Section]:
    summaries = list(_summarize_effects(effects))
    ranges = np.array([summary.effect_range for summary in summaries])
    columns = [
        Column("range of effect", format_numbers(ranges), ranges),
        Column("minimum at", [summary.minimum_location for summary in summaries]),
        Column("maximum at", [summary.maximum_location for summary in summaries]),
    ]
    names = tuple(summary.name for summary in summaries)
    caption = EFFECT_TITLES[effects.kind] + format_scale_suffix(effects.scale)
    table = DisplayTable(names, columns, np.argsort(-ranges, kind="stable"), caption)
    return [
        Section(EFFECT_TITLES[effects.kind], table=table, is_in_summary=True),
        replace(build_curve_section(effects), charts=build_surface_charts(effects)),
        *([_build_segment_range_section(effects, table)] if effects.segments else []),
        *build_note_sections(effects.notes),
    ]


def build_curve_section(effects: EffectsRecord) -> Section:
    """Return a section with a separate image per curve, so that they wrap on narrow screens."""
    panels = [
        Chart(
            f"The effect of {curve.feature}",
            partial(create_curve_figure, effects, curve),
            is_wide=has_multiple_series(effects),
        )
        for curve in select_top_curves(effects)
    ]
    grouping = f" by {effects.by}" if effects.segments else ""
    caption = f"{EFFECT_TITLES[effects.kind]}{grouping}, on a common scale. {effects.band}"
    return Section("Feature effects", caption=caption.strip() if panels else "", panels=panels)


def build_surface_charts(effects: EffectsRecord) -> list[Chart]:
    return [
        Chart(
            f"The effect of {surface.name}",
            partial(create_surface_figure, effects, surface),
            name="surface",
        )
        for surface in effects.surfaces
    ]


def _build_segment_range_section(effects: EffectsRecord, overall_table: DisplayTable) -> Section:
    overall_ranges = overall_table.columns[0].sort_keys
    columns = []
    for label, segment in (effects.segments or {}).items():
        range_by_name = {
            summary.name: summary.effect_range for summary in _summarize_effects(segment)
        }
        ranges = np.array([range_by_name.get(name, np.nan) for name in overall_table.row_names])
        title = truncate_middle(label, MAX_SEGMENT_LABEL_WIDTH)
        columns.append(Column(title, format_numbers(ranges, overall_ranges), ranges))
    caption = f"Range of each effect by {effects.by}."
    table = replace(overall_table, columns=columns, caption=caption)
    return Section(f"Effects by {effects.by}", table=table, is_in_summary=True)


def _summarize_effects(effects: EffectsRecord) -> Iterator[_EffectSummary]:
    for curve in effects.curves:
        locations = _format_grid(curve.grid)
        yield _summarize_line(curve.feature, curve.values[:, curve.dominant_line_index], locations)
    for surface in effects.surfaces:
        locations = [", ".join(pair) for pair in product(*map(_format_grid, surface.grids))]
        values = surface.values[..., surface.dominant_line_index].ravel()
        yield _summarize_line(surface.name, values, locations)


def _format_grid(grid: GridPoints) -> list[str]:
    return [format_feature_value(point) for point in grid]


def _summarize_line(name: str, values: FloatArray, locations: list[str]) -> _EffectSummary:
    if np.isnan(values).all():
        return _EffectSummary(name, np.nan, NOT_AVAILABLE, NOT_AVAILABLE)
    return _EffectSummary(
        name,
        float(compute_range(values)),
        locations[np.nanargmin(values)],
        locations[np.nanargmax(values)],
    )
