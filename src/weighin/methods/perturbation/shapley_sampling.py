"""Choose among the jobs of Shapley values, by their cost and the limits of the call."""

from collections.abc import Generator
from contextlib import closing
from math import inf

import numpy as np

from weighin.core.arrays import IntArray
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.prediction_meter import get_meter
from weighin.data.row_batch import RowBatch
from weighin.execution.driver import accumulate_statistics, iter_rounds, select_last_estimate
from weighin.execution.stopping import ConvergenceRule, PredictionRate, is_top_k_decided
from weighin.methods.perturbation.shapley_accumulators import ShapleyAccumulator
from weighin.methods.perturbation.shapley_jobs import (
    CoarseShapleyJob,
    ExactShapleyJob,
    SampledShapleyJob,
    ShapleyJob,
)
from weighin.preparation.context import AnalysisContext

_DEFAULT_TOLERANCE = 0.02
_MIN_TOLERANCE = 1e-6
_MIN_COARSE_TOLERANCE = 0.15  # below this, a round over the whole background is about as cheap
_MAX_TOP_K_COARSE_FRACTION = 0.5  # of the cost of that round
_ALWAYS_EXACT_FEATURE_COUNT = 6
_MAX_EXACT_FEATURE_COUNT = 29
_DEFAULT_ROUND_COUNT_BOUNDS = (4, 1000)
_TOP_K_Z_SCORE = 2.0
_MEAN_ABSOLUTE_NORMAL = (2 / np.pi) ** 0.5


def count_min_predictions(context: AnalysisContext, row_count: int, background_count: int) -> int:
    background_indices = np.arange(background_count)
    job_types = (CoarseShapleyJob, _select_full_job_type(context))
    jobs = (job_type.create(context, row_count, background_indices) for job_type in job_types)
    return min(job.round_prediction_count for job in jobs)


def _select_full_job_type(context: AnalysisContext) -> type[ShapleyJob]:
    """Select the cheapest job that uses the whole background for every row."""
    is_narrow = len(context.features) <= _ALWAYS_EXACT_FEATURE_COUNT
    return ExactShapleyJob if is_narrow else SampledShapleyJob


class ShapleySampler:
    """Refines an estimate from random background rows to the whole background to exact values."""

    def __init__(
        self, context: AnalysisContext, rows: RowBatch, background_indices: IntArray
    ) -> None:
        self._context, self._rows, self._background_indices = context, rows, background_indices
        self._executor = context.create_executor(rows)
        tolerance = context.options.tolerance
        self._tolerance = max(
            _DEFAULT_TOLERANCE if tolerance is None else tolerance, _MIN_TOLERANCE
        )
        self._rate = PredictionRate()

    def accumulate_values(self) -> tuple[ShapleyAccumulator, list[Note]]:
        statistics = select_last_estimate(self._iter_estimates())
        error = statistics.compute_relative_error()
        if error <= self._tolerance or self._has_decided_top_k(statistics):
            return statistics, []
        limit = format_option("timeout" if get_meter().remaining_seconds <= 0 else "budget")
        message = (
            f"Sampling stopped with a Monte Carlo error of {error:.1%} of the values, above the "
            f"tolerance of {self._tolerance:.1%}. Increase {limit}, or explain fewer rows."
        )
        return statistics, [Note(message, code="budget_exhausted")]

    def _iter_estimates(self) -> Generator[ShapleyAccumulator]:
        coarse_job = self._create_job(CoarseShapleyJob)
        full_job = self._create_job(_select_full_job_type(self._context))
        if self._should_start_coarse(coarse_job, full_job):
            is_finished = yield from self._iter_coarse_estimates(coarse_job, full_job)
            if is_finished:
                return
        pilot = accumulate_statistics(full_job, self._executor)
        yield pilot
        if isinstance(full_job, SampledShapleyJob):
            yield from self._refine_pilot(full_job, pilot)

    def _iter_coarse_estimates(
        self, job: ShapleyJob, full_job: ShapleyJob
    ) -> Generator[ShapleyAccumulator, None, bool]:
        """Return `False` as soon as `full_job` is the better way to continue."""
        rule = self._create_rule(job)
        with closing(iter_rounds(job, self._executor, rule)) as rounds:
            for statistics in rounds:
                yield statistics
                if rule.has_converged(statistics):
                    break
                if self._should_leave_coarse(statistics, job, full_job):
                    return False
        return True

    def _refine_pilot(
        self, job: ShapleyJob, pilot: ShapleyAccumulator
    ) -> Generator[ShapleyAccumulator]:
        """Sample more feature orders, unless enumeration is cheaper."""
        rule = self._create_rule(job)
        if rule.has_converged(pilot):
            return
        if len(self._context.features) <= _MAX_EXACT_FEATURE_COUNT:
            exact_job = self._create_job(ExactShapleyJob)
            sampling_cost = job.round_prediction_count * min(
                self._count_missing_rounds(pilot), rule.max_cost
            )
            if exact_job.round_prediction_count <= sampling_cost and self._can_afford(exact_job):
                yield accumulate_statistics(exact_job, self._executor)
                return
        yield from iter_rounds(job, self._executor, rule, first_round=pilot)

    def _should_start_coarse(self, coarse_job: ShapleyJob, full_job: ShapleyJob) -> bool:
        return coarse_job.round_prediction_count < full_job.round_prediction_count and (
            self._tolerance >= _MIN_COARSE_TOLERANCE
            or self._context.options.top_k is not None
            or get_meter().remaining_seconds < inf
            or not self._can_afford(full_job)
        )

    def _should_leave_coarse(
        self, statistics: ShapleyAccumulator, coarse_job: ShapleyJob, full_job: ShapleyJob
    ) -> bool:
        round_ratio = full_job.round_prediction_count / coarse_job.round_prediction_count
        may_decide_top_k = (
            self._context.options.top_k is not None
            and statistics.round_count < _MAX_TOP_K_COARSE_FRACTION * round_ratio
            # The coarse rounds must not use up the budget for the full one.
            and get_meter().remaining_predictions
            >= full_job.round_prediction_count + coarse_job.round_prediction_count
        )
        is_slower = self._count_missing_rounds(statistics) > round_ratio
        return is_slower and not may_decide_top_k and self._can_afford(full_job)

    def _create_rule(self, job: ShapleyJob) -> ConvergenceRule[ShapleyAccumulator]:
        backend, round_cost = self._context.backend, job.round_prediction_count
        max_round_count = 1 + get_meter().remaining_predictions / round_cost
        if max_round_count == inf:
            budget = backend.default_prediction_budget * backend.model_count
            max_round_count = np.clip(budget // round_cost, *_DEFAULT_ROUND_COUNT_BOUNDS)
        return ConvergenceRule(
            get_error=ShapleyAccumulator.compute_relative_error,
            tolerance=self._tolerance,
            get_cost=lambda statistics: statistics.round_count,
            max_cost=max_round_count,
            round_prediction_count=round_cost,
            is_sufficient=self._has_decided_top_k,
        )

    def _create_job(self, job_type: type[ShapleyJob]) -> ShapleyJob:
        return job_type.create(self._context, len(self._rows), self._background_indices)

    def _count_missing_rounds(self, statistics: ShapleyAccumulator) -> float:
        error_ratio = statistics.compute_relative_error() / self._tolerance
        return statistics.round_count * (error_ratio**2 - 1)

    def _can_afford(self, job: ShapleyJob) -> bool:
        timely_count = self._rate.estimate_predictions_until_deadline()
        return job.round_prediction_count <= min(get_meter().remaining_predictions, timely_count)

    def _has_decided_top_k(self, statistics: ShapleyAccumulator) -> bool:
        """Compare the mean absolute values, which Monte Carlo error biases upward."""
        if (top_k := self._context.options.top_k) is None:
            return False
        estimates, weights = statistics.concatenate(), self._rows.effective_weights
        weights = weights / (weights.sum() or 1.0)
        errors = np.sqrt(estimates.variances).mean(axis=1)
        means = weights @ np.abs(estimates.values).mean(axis=1)
        margins = _TOP_K_Z_SCORE * np.sqrt(weights**2 @ errors**2)
        max_biases = _MEAN_ABSOLUTE_NORMAL * weights @ errors
        return is_top_k_decided(means - max_biases - margins, means + margins, top_k)
