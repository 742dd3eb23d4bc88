"""The sampling loop of the methods that average over (row, donor) pairs.

An item is what gets one value: a feature, or a pair of features.
"""

import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.errors import WeighinError
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.partial_results import attach_partial_result, pop_partial_statistics
from weighin.core.prediction_meter import LimitReached, get_meter, open_meter
from weighin.methods.diagnostics import check_sample_size
from weighin.methods.perturbation.stages import (
    MIN_ROW_COUNT,
    MonteCarloErrors,
    RowCost,
    Stage,
    StageSchedule,
    choose_growth,
    compute_relative_errors,
    estimate_affordable_predictions,
    flag_undecided,
)
from weighin.methods.result_builder import build_segmented_importance
from weighin.preparation.budget import require_predictions
from weighin.preparation.context import AnalysisContext
from weighin.results.types.importance import Importance
from weighin.stats.accumulators import BaselineAccumulator, PairStatistics
from weighin.stats.intervals import Estimate

_RESERVED_PREDICTION_COUNT = 64  # for the checks of each new batch size
_CRITICAL_VALUE = 1.96
_AUXILIARY_FRACTION = 0.1
_MAX_UNTIMED_PREDICTION_COUNT = 4000  # before the speed of the model is known


@dataclass(frozen=True, eq=False)
class ItemEstimates:
    """The results for one segment. Every array has the item axis first."""

    estimate: Estimate
    donor_errors: FloatArray  # the part of the Monte Carlo error that is due to the donors
    by_output: FloatArray | None
    by_model: FloatArray | None


class PairEstimator(ABC):
    """What a method contributes to `estimate_in_stages`."""

    context: AnalysisContext
    item_count: int
    default_repeat_count: int

    @abstractmethod
    def compute_row_cost(self, item_indices: IntArray) -> RowCost:
        """Bound the predictions for one row, other than the unperturbed one."""

    @abstractmethod
    def accumulate(
        self, context: AnalysisContext, repeat_count: int, item_indices: IntArray
    ) -> PairStatistics: ...

    @abstractmethod
    def estimate_segment(
        self, statistics: PairStatistics, segment_index: int, repeat_count: int
    ) -> ItemEstimates: ...

    @abstractmethod
    def build_segment(
        self, context: AnalysisContext, items: ItemEstimates, baseline: BaselineAccumulator
    ) -> Importance: ...

    def has_valid_intervals(self, estimate: Estimate, baseline: BaselineAccumulator) -> bool:
        return check_sample_size(self.context, baseline.unit_weights) is None

    def count_min_predictions(self) -> int:
        cost = self.compute_total_row_cost(np.arange(self.item_count))
        return cost.count_predictions(self.create_schedule().smallest) + _RESERVED_PREDICTION_COUNT

    def compute_total_row_cost(self, item_indices: IntArray) -> RowCost:
        cost, model_count = self.compute_row_cost(item_indices), self.context.backend.model_count
        fixed = cost.fixed + self.context.fold_count
        return RowCost(model_count * fixed, model_count * cost.per_repeat)

    def create_schedule(self) -> StageSchedule:
        context = self.context
        return StageSchedule(
            default=Stage(context.row_count, self.default_repeat_count),
            max_subset_row_count=min(context.row_count, len(context.sample)),
            is_repeat_count_fixed=context.options.n_repeats is not None,
            can_exceed_default=context.options.tolerance is not None,
        )


def estimate_in_stages(estimator: PairEstimator) -> Importance:
    """Apply `budget`, `timeout`, `tolerance` and `top_k`. Without them, there is one stage."""
    require_predictions(estimator.count_min_predictions())
    run = _StagedRun(estimator)
    with attach_partial_result(lambda error: run.build_result() if run.has_estimates else None):
        run.run_stages()
        return run.build_result()


def count_auxiliary_rows(context: AnalysisContext, max_row_count: int, row_cost: int = 1) -> int:
    """Return the rows for a preliminary step, such as a scale, within a fraction of the limits."""
    meter = get_meter()
    affordable = _AUXILIARY_FRACTION * meter.remaining_predictions / context.backend.model_count
    if meter.deadline < inf:
        affordable = min(affordable, _MAX_UNTIMED_PREDICTION_COUNT)
    return int(np.clip(affordable / row_cost, MIN_ROW_COUNT, max_row_count))


def compute_unit_fractions(segment: PairStatistics, segment_index: int) -> FloatArray:
    """A segment's sampling error is dominated by its own few rows, and not by their donors."""
    weights = segment.baseline.unit_weights if segment_index else segment.pair_weights.by_unit
    return np.asarray(weights / weights.sum())


class _StagedRun:
    """Holds each item's estimate from the last stage that covered it."""

    def __init__(self, estimator: PairEstimator) -> None:
        self._estimator, self._context = estimator, estimator.context
        self._schedule = estimator.create_schedule()
        self._items: dict[int, ItemEstimates] = {}  # by segment index
        self._row_counts = np.zeros(estimator.item_count, int)
        self._stage = Stage(0, 0)
        self._baseline: BaselineAccumulator
        self._is_converged = False

    @property
    def has_estimates(self) -> bool:
        return 0 in self._items

    def run_stages(self) -> None:
        options, meter = self._context.options, get_meter()
        active = np.arange(self._estimator.item_count)
        stage: Stage | None = self._choose_first_stage(active)
        while stage is not None:
            start_time, cost = time.monotonic(), self._estimator.compute_total_row_cost(active)
            if not self._try_stage(stage, active):
                break
            limit = meter.remaining_predictions - _RESERVED_PREDICTION_COUNT
            if meter.deadline < inf:
                elapsed, count = time.monotonic() - start_time, cost.count_predictions(stage)
                affordable = estimate_affordable_predictions(
                    count, elapsed, meter.remaining_seconds
                )
                limit = min(limit, affordable)
            active, error = self._select_active_items()
            if not len(active):
                self._is_converged = True
                break
            growth = choose_growth(error, options.tolerance, options.top_k)
            cost = self._estimator.compute_total_row_cost(active)
            stage = self._schedule.grow_stage(stage, growth, cost, max(limit, 0))

    def build_result(self) -> Importance:
        if not self.has_estimates:
            raise WeighinError(
                "No permutation paired two rows that have positive weights and belong to different "
                f"groups. Increase {format_option('n_repeats')} or {format_option('budget')}.",
                code="no_valid_pairs",
            )
        context = self._restrict_rows(self._stage.row_count)
        context = context.with_notes(notes) if (notes := self._note_sampling()) else context

        def build_segment(index: int) -> Importance:
            baseline = self._baseline.get_segment(index)
            return self._estimator.build_segment(context, self._items[index], baseline)

        row_counts = self._baseline.row_count
        has_estimates = np.isin(np.arange(len(row_counts)), list(self._items))
        return build_segmented_importance(context, build_segment, row_counts, has_estimates)

    def _choose_first_stage(self, item_indices: IntArray) -> Stage:
        options, meter, schedule = self._context.options, get_meter(), self._schedule
        cost = self._estimator.compute_total_row_cost(item_indices)
        limit = meter.remaining_predictions - _RESERVED_PREDICTION_COUNT
        affordable = schedule.find_stage(cost, limit)
        if meter.deadline < inf:
            return schedule.smallest
        is_adaptive = options.tolerance is not None or options.top_k is not None
        has_room = 2 * schedule.first_informative.pair_count <= affordable.pair_count
        return schedule.first_informative if is_adaptive and has_room else affordable

    def _try_stage(self, stage: Stage, item_indices: IntArray) -> bool:
        """Return `False` if a limit interrupted the stage."""
        context = self._restrict_rows(stage.row_count)
        try:
            with open_meter(is_interruptible=self.has_estimates):
                statistics = self._estimator.accumulate(context, stage.repeat_count, item_indices)
        except BaseException as error:
            if (statistics := pop_partial_statistics(error)) is not None:
                with suppress(WeighinError):
                    self._record_stage(statistics, stage.repeat_count, item_indices)
            if isinstance(error, LimitReached) and self.has_estimates:
                return False
            raise
        self._record_stage(statistics, stage.repeat_count, item_indices)
        return True

    def _record_stage(
        self, statistics: PairStatistics, repeat_count: int, item_indices: IntArray
    ) -> None:
        """`statistics` may cover only the first rows or items, after an interruption."""
        stage = Stage(int(statistics.baseline.row_count[0]), repeat_count)
        if stage.pair_count <= self._stage.pair_count:
            return
        self._stage, self._baseline = stage, statistics.baseline
        for index in np.flatnonzero(statistics.pair_weights.total).tolist():
            items = self._estimator.estimate_segment(statistics, index, repeat_count)
            item_indices = item_indices[: len(items.donor_errors)]
            self._items[index] = _overwrite_items(
                self._items.get(index), items, item_indices, self._estimator.item_count
            )
        self._row_counts[item_indices] = stage.row_count

    def _select_active_items(self) -> tuple[IntArray, float]:
        """Return the items that need a larger stage, and their largest relative error."""
        options, all_items = self._context.options, np.arange(self._estimator.item_count)
        if (options.tolerance is None and options.top_k is None) or not self._has_valid_errors():
            return all_items, 0.0
        values, errors = self._items[0].estimate.values, self._compute_errors()
        relative_errors, is_active = compute_relative_errors(values, errors), all_items >= 0
        if options.tolerance is not None:
            is_active &= ~(relative_errors <= options.tolerance)
        if options.top_k is not None:
            is_active &= flag_undecided(values, errors, options.top_k)
        return all_items[is_active], float(relative_errors[is_active].max(initial=0.0))

    def _has_valid_errors(self) -> bool:
        """Every segment needs an interval, unless more rows cannot give it one."""
        if self._stage.row_count == self._context.row_count:
            return self.has_estimates
        return self._stage.row_count >= self._schedule.first_informative.row_count and all(
            index in self._items
            and self._estimator.has_valid_intervals(
                self._items[index].estimate, self._baseline.get_segment(index)
            )
            for index in range(len(self._baseline.row_count))
        )

    def _compute_errors(self) -> MonteCarloErrors:
        """The rows' sampling error counts only as far as rows were left out."""
        items, row_fractions = self._items[0], self._row_counts / self._context.row_count
        estimate, donor_variances = items.estimate, row_fractions * items.donor_errors**2
        below, above = (
            np.sqrt((1 - row_fractions) * (width / _CRITICAL_VALUE) ** 2 + donor_variances)
            for width in (estimate.values - estimate.low, estimate.high - estimate.values)
        )
        return MonteCarloErrors(below, above)

    def _restrict_rows(self, row_count: int) -> AnalysisContext:
        is_complete = row_count == self._context.row_count
        return self._context if is_complete else self._context.subsample(row_count)

    def _note_sampling(self) -> list[Note]:
        total_count = self._context.row_count
        counts, repeat_count = self._row_counts[self._row_counts > 0], self._stage.repeat_count
        is_complete = len(counts) == len(self._row_counts)
        has_default_size = counts.min() == total_count and self._stage >= self._schedule.default
        misses_tolerance = self._context.options.tolerance is not None and not self._is_converged
        if is_complete and has_default_size and not misses_tolerance:
            return []
        rows = " to ".join(dict.fromkeys(f"{count:,}" for count in (counts.min(), counts.max())))
        text = f"Sampling stopped at {rows} of {total_count:,} rows and {repeat_count} repeats"
        if not is_complete:
            text += f", and reached {len(counts):,} of {len(self._row_counts):,} values"
        elif misses_tolerance:
            text += f", before reaching {format_option('tolerance')}"
        return [Note(f"{text}.", code="sampling_stopped")]


def _overwrite_items[T](previous: T | None, items: T, item_indices: IntArray, count: int) -> T:
    """Return `previous` with `items` at `item_indices`. Items without any estimate are NaN."""
    if len(item_indices) == count:
        return items
    fields: dict[str, Any] = {}
    for name, value in vars(items).items():
        old = getattr(previous, name, None)
        if isinstance(value, Estimate):
            fields[name] = _overwrite_items(old, value, item_indices, count)
        elif value is not None and name != "unit_fractions":
            fields[name] = np.full((count, *value.shape[1:]), np.nan) if old is None else old.copy()
            fields[name][item_indices] = value
    return replace(items, **fields)  # type: ignore[type-var]
