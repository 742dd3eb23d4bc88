"""Effect curves and surfaces: the prediction as a function of one or two features."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd

from weighin.core.arrays import BoolArray, FloatArray, IntArray
from weighin.core.notes import Note
from weighin.results.records.base import Record

EFFECT_TITLES = {
    "ale": "Accumulated local effects",
    "partial_dependence": "Partial dependence",
    "lek": "Lek's profiles",
}

_OVERALL_SEGMENT_LABEL = "(all)"
_MIN_COMMON_ROW_FRACTION = 0.05
_MIN_COMMON_ROW_COUNT_BOUNDS = (2, 11)

# Numeric feature values, or the categories of a categorical feature.
type GridPoints = tuple[float, ...] | tuple[str, ...]


def compute_range(values: FloatArray, axis: int | tuple[int, ...] | None = None) -> FloatArray:
    """Return the maximum minus the minimum, ignoring NaN. The range of only NaN values is 0."""
    return np.asarray(
        np.nan_to_num(np.fmax.reduce(values, axis=axis) - np.fmin.reduce(values, axis=axis))
    )


def flag_rare_values(row_counts: IntArray, total_row_count: int) -> BoolArray:
    """Flag the values that occur in so few rows that they could identify those rows.

    The threshold is lower for a small table, so that the levels of an experiment are not rare.
    """
    min_count = np.clip(_MIN_COMMON_ROW_FRACTION * total_row_count, *_MIN_COMMON_ROW_COUNT_BOUNDS)
    return np.asarray(row_counts < min_count)


@dataclass(frozen=True, eq=False)
class Curve(Record):
    """The effect of one feature at each point of its grid."""

    json_type = "Curve"

    feature: str
    grid: GridPoints
    values: FloatArray  # (point_count, line_count)
    low: FloatArray | None = None  # the lower limit of the band around `values`
    high: FloatArray | None = None
    rug: FloatArray | None = None  # quantiles of the feature
    is_rare: BoolArray | None = None  # for each grid point; see `flag_rare_values`

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.grid[0], str)

    @property
    def dominant_line_index(self) -> int:
        """The index of the line with the largest range."""
        return int(compute_range(self.values, axis=0).argmax())

    @property
    def effect_range(self) -> float:
        """The range of the dominant line."""
        return float(compute_range(self.values, axis=0).max())


@dataclass(frozen=True, eq=False)
class Surface(Record):
    """The partial dependence on two features."""

    json_type = "Surface"

    features: tuple[str, str]
    grids: tuple[GridPoints, GridPoints]
    values: FloatArray  # (first_point_count, second_point_count, output_count)
    counts: FloatArray  # the number of rows nearest to each pair of grid points
    is_rare: tuple[BoolArray, BoolArray] | None = None  # for each point of each grid

    @property
    def name(self) -> str:
        return " × ".join(self.features)

    @property
    def dominant_line_index(self) -> int:
        """The index of the output with the largest range."""
        return int(compute_range(self.values, axis=(0, 1)).argmax())


@dataclass(frozen=True, eq=False, repr=False)
class EffectsRecord(Record):
    """The fields of `Effects`."""

    json_type = "Effects"

    kind: str
    curves: tuple[Curve, ...]
    lines: tuple[str, ...]  # the column names of each curve's `values`
    notes: tuple[Note, ...] = ()
    surfaces: tuple[Surface, ...] = ()
    band: str = ""  # a sentence that defines the curves' bands
    segments: Mapping[Any, Self] | None = None
    by: str | None = None  # the name of the variable that defines the segments
    scale: str | None = None  # of the explained output, such as "probability"
    n_predictions: int | None = field(default=None, compare=False)  # rows that the model predicted

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features that have a curve."""
        return tuple(curve.feature for curve in self.curves)

    @cached_property
    def curve_by_feature(self) -> dict[str, Curve]:
        return {curve.feature: curve for curve in self.curves}

    @cached_property
    def surface_by_pair(self) -> dict[tuple[str, str], Surface]:
        return {surface.features: surface for surface in self.surfaces}

    def to_frame(self) -> pd.DataFrame:
        """Return a data frame with one row per feature, grid point and line.

        With segments, a `segment` column contains each label, or "(all)" for the overall effect.
        """
        if not self.segments:
            return self._build_frame()
        labeled_effects: list[tuple[object, EffectsRecord]] = [(_OVERALL_SEGMENT_LABEL, self)]
        labeled_effects += self.segments.items()
        frames = []
        for label, effects in labeled_effects:
            frame = effects._build_frame()
            frame.insert(0, "segment", pd.Series([label] * len(frame), dtype=object))
            frames.append(frame)
        return pd.concat(frames, ignore_index=True)

    def _build_frame(self) -> pd.DataFrame:
        frames = [_build_surface_frame(surface, self.lines) for surface in self.surfaces]
        if self.curves or not frames:
            frames.insert(0, _build_curve_frame(self.curves, self.lines))
        return pd.concat(frames, ignore_index=True)


def _build_curve_frame(curves: tuple[Curve, ...], lines: tuple[str, ...]) -> pd.DataFrame:
    rows = []
    for curve in curves:
        for (point_index, point), (line_index, line) in product(
            enumerate(curve.grid), enumerate(lines)
        ):
            estimates = [
                np.nan if array is None else array[point_index, line_index]
                for array in (curve.values, curve.low, curve.high)
            ]
            rows.append((curve.feature, point, line, *estimates))
    return pd.DataFrame(rows, columns=["feature", "at", "line", "effect", "low", "high"])


def _build_surface_frame(surface: Surface, lines: tuple[str, ...]) -> pd.DataFrame:
    index = pd.MultiIndex.from_product([*surface.grids, lines], names=["at", "second_at", "line"])
    frame = index.to_frame(index=False)
    frame.insert(0, "feature", surface.name)
    return frame.assign(effect=surface.values.ravel())
