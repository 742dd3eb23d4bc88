"""Choose how many rows, repeats and features to sample, under the four sampling options.

Each stage is a complete estimate on the first rows of the random order, and replaces the previous
one for the features that it covers. So any metric works, and the intervals need no correction.
"""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import BoolArray, FloatArray

MIN_ROW_COUNT = 16
MIN_REPEAT_COUNT = 2  # on a subset of the rows, more rows reduce the error more than repeats do
_FIRST_ROW_COUNT = 64  # for an error estimate that can decide anything
_MAX_REPEAT_COUNT = 1000
_TOP_K_GROWTH = 3
_GROWTH_BOUNDS = (2, 16)
_MIN_GROWTH = 1.25  # a smaller step is not worth a new stage
_TIME_MARGIN = 0.8
_TOP_K_Z_SCORE = 2.5


class Stage(NamedTuple):
    row_count: int
    repeat_count: int

    @property
    def pair_count(self) -> int:
        return self.row_count * self.repeat_count


class RowCost(NamedTuple):
    """The predictions that one row of a stage requires."""

    fixed: int
    per_repeat: int

    def count_predictions(self, stage: Stage) -> int:
        return stage.row_count * (self.fixed + stage.repeat_count * self.per_repeat)


@dataclass(frozen=True, kw_only=True)
class StageSchedule:
    """The stages in order of size: first the row count grows, and then the repeat count."""

    default: Stage  # all rows
    max_subset_row_count: int  # with Dask, subsets come from the sample in memory
    is_repeat_count_fixed: bool
    can_exceed_default: bool

    @property
    def smallest(self) -> Stage:
        return self._create_subset_stage(MIN_ROW_COUNT)

    @property
    def first_informative(self) -> Stage:
        return self._create_subset_stage(_FIRST_ROW_COUNT)

    @property
    def largest(self) -> Stage:
        row_count, repeat_count = self.default
        if self.is_repeat_count_fixed or not self.can_exceed_default:
            return self.default
        return Stage(row_count, max(repeat_count, min(row_count - 1, _MAX_REPEAT_COUNT)))

    def find_stage(self, cost: RowCost, max_prediction_count: float) -> Stage:
        """Return the largest stage within `max_prediction_count`. It may have no rows."""
        largest, min_repeat_count = self.largest, self.smallest.repeat_count
        if cost.count_predictions(largest) <= max_prediction_count:
            return largest
        repeat_count = (max_prediction_count / largest.row_count - cost.fixed) // cost.per_repeat
        if repeat_count >= min_repeat_count:
            return Stage(largest.row_count, int(repeat_count))
        row_cost = cost.count_predictions(Stage(1, min_repeat_count))
        return self._create_subset_stage(int(max_prediction_count // row_cost))

    def grow_stage(self, stage: Stage, growth: float, cost: RowCost, limit: float) -> Stage | None:
        """Return the next stage within `limit` predictions, or `None` if it would gain little."""
        requested = growth * cost.count_predictions(stage)
        if requested * (1 + _GROWTH_BOUNDS[0]) > limit:  # no further stage could follow it
            requested = limit
        grown = self.find_stage(cost, requested)
        if grown == stage and limit >= cost.count_predictions(self.default):
            grown = max(stage, self.default)  # beyond the sample of a Dask collection
        is_worthwhile = grown == self.largest or grown.pair_count >= _MIN_GROWTH * stage.pair_count
        return grown if is_worthwhile and grown.pair_count > stage.pair_count else None

    def _create_subset_stage(self, row_count: int) -> Stage:
        repeat_count = self.default.repeat_count
        if not self.is_repeat_count_fixed:
            repeat_count = min(repeat_count, MIN_REPEAT_COUNT)
        return Stage(min(row_count, self.max_subset_row_count), repeat_count)


class MonteCarloErrors(NamedTuple):
    """Errors relative to the value on all rows with all donors, which may be asymmetric."""

    below: FloatArray
    above: FloatArray

    @property
    def largest(self) -> FloatArray:
        return np.asarray(np.maximum(self.below, self.above))


def flag_undecided(values: FloatArray, errors: MonteCarloErrors, top_k: int) -> BoolArray:
    """Flag the values whose membership of the `top_k` largest could still change."""
    if top_k >= len(values):
        return np.zeros(len(values), bool)
    low, high = values - _TOP_K_Z_SCORE * errors.below, values + _TOP_K_Z_SCORE * errors.above
    is_included = low >= np.sort(np.nan_to_num(high, nan=inf))[-top_k - 1]
    is_excluded = high <= np.sort(np.nan_to_num(low, nan=-inf))[-top_k]
    return np.asarray(~(is_included | is_excluded))


def compute_relative_errors(values: FloatArray, errors: MonteCarloErrors) -> FloatArray:
    return np.asarray(errors.largest / (np.fmax.reduce(np.abs(values), initial=0.0) or 1.0))


def choose_growth(relative_error: float, tolerance: float | None, top_k: int | None) -> float:
    """Return the factor for the next stage's cost. The error falls with its square root."""
    if top_k is not None:
        return _TOP_K_GROWTH
    if tolerance is None:
        return inf
    required = _MIN_GROWTH * (relative_error / tolerance) ** 2 if tolerance else inf
    return float(np.clip(np.nan_to_num(required), *_GROWTH_BOUNDS))


def estimate_affordable_predictions(
    prediction_count: int, elapsed_seconds: float, remaining_seconds: float
) -> float:
    """Extrapolate from a stage. Its fixed costs make this an underestimate."""
    return _TIME_MARGIN * prediction_count * remaining_seconds / max(elapsed_seconds, 1e-9)
