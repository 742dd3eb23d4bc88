"""Mask the grid points of effects that could identify a row. Every point is some row's value."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import BoolArray, FloatArray
from weighin.core.notes import Note
from weighin.results.records.effects import Curve, EffectsRecord, GridPoints, Surface

_MAX_ORDINARY_LEVEL_COUNT = 10
_MAX_STEP_FRACTION = 0.25  # of the distance to the nearest grid point, so the order is preserved
_MIN_RUG_STEP_COUNT = 30


class _MaskedGrid(NamedTuple):
    points: GridPoints
    shifts: FloatArray  # each point's displacement, as a signed fraction of the adjacent interval


def mask_effects[E: EffectsRecord](effects: E) -> E:
    """Replace rare levels by placeholders, and move rare numeric points to round numbers."""
    mask_by_feature = {curve.feature: _flag_masked_points(curve) for curve in effects.curves}
    masked_effects = _mask_segment(effects, mask_by_feature)
    if not effects.segments:
        return masked_effects
    segments = {
        label: _mask_segment(segment, mask_by_feature)
        for label, segment in effects.segments.items()
    }
    return replace(masked_effects, segments=segments)


def note_masked_levels(original: EffectsRecord, masked: EffectsRecord) -> tuple[Note, ...]:
    """Return a note that names the features whose levels `mask_effects` replaced, if any."""
    masked_grids = _collect_grids(masked)
    names = [
        name
        for name, grid in _collect_grids(original).items()
        if isinstance(grid[0], str) and grid != masked_grids[name]
    ]
    text = (
        f"Some levels of {', '.join(names)} are unnamed, because they could identify rows. To "
        "name them, save with include_rows=True or --include-rows."
    )
    return (Note(text, code="levels_masked"),) if names else ()


def _collect_grids(effects: EffectsRecord) -> dict[str, GridPoints]:
    return {
        name: grid
        for surface in effects.surfaces
        for name, grid in zip(surface.features, surface.grids, strict=True)
    } | {curve.feature: curve.grid for curve in effects.curves}


def _flag_masked_points(curve: Curve) -> BoolArray:
    has_many_levels = curve.is_categorical and len(curve.grid) > _MAX_ORDINARY_LEVEL_COUNT
    if has_many_levels and not curve.effect_range:  # an identifier that the model ignores
        return np.ones(len(curve.grid), bool)
    return _flag_unknown_points(curve.grid) if curve.is_rare is None else curve.is_rare


def _flag_unknown_points(grid: GridPoints) -> BoolArray:
    """Flag a long grid whose frequencies were not stored: it has quantiles or many levels."""
    return np.full(len(grid), len(grid) > _MAX_ORDINARY_LEVEL_COUNT)


def _mask_segment[E: EffectsRecord](effects: E, mask_by_feature: Mapping[str, BoolArray]) -> E:
    curves = (_mask_curve(curve, mask_by_feature[curve.feature]) for curve in effects.curves)
    return replace(
        effects, curves=tuple(curves), surfaces=tuple(map(_mask_surface, effects.surfaces))
    )


def _mask_curve(curve: Curve, is_masked: BoolArray) -> Curve:
    if not is_masked.any():
        return curve
    grid = _mask_grid(curve.grid, is_masked)
    return replace(
        curve,
        grid=grid.points,
        values=_interpolate_values(curve.values, grid.shifts),
        low=None if curve.low is None else _interpolate_values(curve.low, grid.shifts),
        high=None if curve.high is None else _interpolate_values(curve.high, grid.shifts),
        rug=None if curve.rug is None else _round_rug(curve.rug, curve.grid),
        is_rare=np.zeros_like(is_masked),
    )


def _mask_surface(surface: Surface) -> Surface:
    first_mask, second_mask = surface.is_rare or map(_flag_unknown_points, surface.grids)
    first, second = map(_mask_grid, surface.grids, (first_mask, second_mask))
    values = _interpolate_values(surface.values, first.shifts).swapaxes(0, 1)
    return replace(
        surface,
        grids=(first.points, second.points),
        values=_interpolate_values(values, second.shifts).swapaxes(0, 1),
        is_rare=(np.zeros_like(first_mask), np.zeros_like(second_mask)),
    )


def _mask_grid(grid: GridPoints, is_masked: BoolArray) -> _MaskedGrid:
    if isinstance(grid[0], str):
        levels = (
            f"(level {index + 1})" if is_masked[index] else str(level)
            for index, level in enumerate(grid)
        )
        return _MaskedGrid(tuple(levels), np.zeros(len(grid)))
    points = np.array(grid, float)
    intervals = np.diff(points, prepend=-np.inf, append=np.inf)
    max_steps = _MAX_STEP_FRACTION * np.minimum(intervals[:-1], intervals[1:])
    rounded_points = np.where(is_masked, _round_inward(points, max_steps), points)
    displacements = rounded_points - points
    shifts = displacements / np.where(displacements < 0, intervals[:-1], intervals[1:])
    return _MaskedGrid(tuple(rounded_points.tolist()), shifts)


def _round_inward(points: FloatArray, max_steps: FloatArray) -> FloatArray:
    """Round to powers of ten up to `max_steps`. The ends move inward, to avoid extrapolation."""
    rounded_points = []
    for point, max_step in zip(points.tolist(), max_steps, strict=True):
        decimals = _count_decimals(max_step)
        rounded_point = round(point, decimals)
        direction = (rounded_point < points[0]) * 1.0 - (rounded_point > points[-1])
        rounded_points.append(round(rounded_point + float(direction) * 10.0**-decimals, decimals))
    return np.asarray(np.array(rounded_points) + 0.0)  # removes negative zeros


def _round_rug(rug: FloatArray, grid: GridPoints) -> FloatArray:
    max_step = np.ptp(np.array(grid, float)) / _MIN_RUG_STEP_COUNT
    return np.unique(rug.round(_count_decimals(max_step)))


def _count_decimals(max_step: float) -> int:
    return -int(np.floor(np.log10(max_step)))


def _interpolate_values(values: FloatArray, shifts: FloatArray) -> FloatArray:
    """Interpolate linearly along the first axis, toward the neighbor that each shift points to."""
    neighbors = values[np.arange(len(values)) + np.sign(shifts).astype(int)]
    weights = np.abs(shifts).reshape(-1, *[1] * (values.ndim - 1))
    return np.asarray(values + weights * (neighbors - values))
