"""Apply the sampling options to an estimator without repeats, by giving it fewer rows."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import monotonic

import numpy as np

from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.partial_results import attach_partial_result
from weighin.core.prediction_meter import BudgetExhausted, LimitReached, get_meter, open_meter
from weighin.preparation.budget import require_predictions
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import Options
from weighin.results.types.effects import Effects
from weighin.results.types.importance import Importance

SAMPLING_OPTIONS = ("budget", "timeout", "tolerance", "top_k")

_GROWTH_FACTORS = (8, 4, 2)  # powers of 2, so that batches have few distinct shapes
MIN_STOPPING_ROW_COUNT = 256  # below this, a standard error is too unreliable to stop on
_TOP_K_Z_SCORE = 3.3
_PARTITION_COST_FACTOR = 2  # each Dask partition repeats the checks and loads the donors


@dataclass(frozen=True)
class RowCost:
    count_predictions: Callable[[int], int]  # an upper bound, which increases with the row count
    min_row_count: int
    is_provisional: bool = False  # whether the first estimate can change `count_predictions`

    def count_min_predictions(self, context: AnalysisContext) -> int:
        return self.count_predictions(min(self.min_row_count, context.row_count))


def has_sampling_limits(options: Options) -> bool:
    return any(getattr(options, name) is not None for name in SAMPLING_OPTIONS)


def has_stopping_option(options: Options) -> bool:
    return options.tolerance is not None or options.top_k is not None


def estimate_within_limits[R: (Importance, Effects)](
    context: AnalysisContext,
    estimate: Callable[[AnalysisContext], R],
    get_cost: Callable[[], RowCost],
    max_row_count: int | None = None,
) -> R:
    """Return `estimate` for the most rows that the limits allow.

    With a stopping option, the estimate is repeated on growing subsets of the rows.
    `max_row_count` replaces `tolerance` and `top_k`, for a result to which they do not apply.
    """
    if not has_sampling_limits(context.options):
        return estimate(context)
    cost, options = get_cost(), context.options
    require_predictions(cost.count_min_predictions(context))
    stages = _Stages(context, cost, max(max_row_count or context.row_count, cost.min_row_count))
    row_count = stages.count_affordable_rows()
    if options.timeout is not None or (cost.is_provisional and options.budget is not None):
        row_count = min(row_count, cost.min_row_count)
    elif max_row_count is None and has_stopping_option(options):
        row_count = min(row_count, MIN_STOPPING_ROW_COUNT)

    start_time = monotonic()
    try:
        result = stages.estimate_rows(estimate, row_count)
    except BudgetExhausted:  # a provisional cost has increased, so state the new minimum
        require_predictions(cost.count_min_predictions(context))
        raise
    with attach_partial_result(lambda error: result), open_meter(is_interruptible=True):
        while not _is_precise(result, row_count, context):
            next_row_count = stages.plan_row_count(row_count, monotonic() - start_time)
            if next_row_count <= row_count:
                break
            start_time = monotonic()
            try:
                result, row_count = stages.estimate_rows(estimate, next_row_count), next_row_count
            except LimitReached:
                break
    return result


class _Stages:
    def __init__(self, context: AnalysisContext, cost: RowCost, max_row_count: int) -> None:
        self._context, self._cost, self._max_row_count = context, cost, max_row_count
        self._rows = context.sample.head(context.row_count).drop_zero_weights().head(max_row_count)

    def count_affordable_rows(self) -> int:
        context, remaining = self._context, get_meter().remaining_predictions
        factor = _PARTITION_COST_FACTOR if context.executor.is_partitioned else 1
        is_affordable = factor * self._cost.count_predictions(context.row_count) <= remaining
        if is_affordable and context.row_count <= self._max_row_count:
            return context.row_count
        row_counts = range(1, len(self._rows) + 1)
        return bisect_right(row_counts, remaining, key=self._cost.count_predictions)

    def plan_row_count(self, row_count: int, elapsed_seconds: float) -> int:
        """Return the row count of the next stage. There is none unless it exceeds `row_count`."""
        options, seconds = self._context.options, get_meter().remaining_seconds
        if seconds <= 0:
            return 0
        affordable_count = self.count_affordable_rows()
        if options.timeout is None and not has_stopping_option(options):
            return affordable_count
        factors = (factor for factor in _GROWTH_FACTORS if factor * elapsed_seconds < seconds)
        planned_count = row_count * next(factors, _GROWTH_FACTORS[-1])
        if row_count >= len(self._rows):  # only a Dask input has further rows
            return affordable_count
        return min(planned_count, affordable_count)

    def estimate_rows[R: (Importance, Effects)](
        self, estimate: Callable[[AnalysisContext], R], row_count: int
    ) -> R:
        context = self._context
        if row_count >= context.row_count:
            return estimate(context)
        rows = self._rows.head(row_count)
        result: R = estimate(replace(context, executor=context.create_executor(rows)))
        return replace(result, notes=(*result.notes, _note_row_count(context, result, len(rows))))


def _note_row_count(context: AnalysisContext, result: Importance | Effects, row_count: int) -> Note:
    title = result.title if isinstance(result, Importance) else "Effects"
    names = (name for name in SAMPLING_OPTIONS if getattr(context.options, name) is not None)
    return Note(
        f"{title}: the estimate uses a random {row_count:,} of the {context.row_count:,} rows, "
        f"because of {' and '.join(map(format_option, names))}.",
        code="rows_subsampled",
    )


def _is_precise(result: Importance | Effects, row_count: int, context: AnalysisContext) -> bool:
    """Return whether the error from omitting rows satisfies `tolerance` or `top_k`."""
    if row_count >= context.row_count:
        return True
    if not isinstance(result, Importance) or result.standard_errors is None:
        return False
    is_defined, options = ~np.isnan(result.values), context.options
    values = result.values[is_defined]
    errors = result.standard_errors[is_defined] * np.sqrt(1 - row_count / context.row_count)
    if row_count < MIN_STOPPING_ROW_COUNT or not values.any():
        return False
    if options.tolerance is not None and errors.max() <= options.tolerance * values.max():
        return True
    if options.top_k is None or options.top_k >= len(values):
        return False
    top, others = np.split(np.argsort(-values), [options.top_k])
    half_widths = _TOP_K_Z_SCORE * errors
    return bool((values - half_widths)[top].min() > (values + half_widths)[others].max())
