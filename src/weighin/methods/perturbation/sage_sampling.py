"""Choose the numbers of rows, donors and samples of SAGE, within the limits of the call."""

from dataclasses import dataclass, field, replace
from functools import partial
from math import inf

import numpy as np

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.prediction_meter import get_meter
from weighin.data.row_batch import RowBatch
from weighin.execution.driver import accumulate_statistics
from weighin.execution.jobs import Round
from weighin.execution.stopping import ConvergenceRule, PredictionRate, is_top_k_decided
from weighin.methods.perturbation.sage_jobs import (
    SAGE_BATCH_ROW_COUNT,
    ContributionAccumulator,
    SageJob,
    SageRound,
)
from weighin.preparation.context import AnalysisContext

_DEFAULT_TOLERANCE = 0.02
_REGRESSION_DONOR_COUNT = 10
_MIN_CLASSIFICATION_DONOR_COUNT = 40
_MIN_SAMPLE_COUNT = 32
_MIN_CONVERGED_SAMPLE_COUNT = 256
_MIN_SCORED_ROW_COUNT = 256
_SCORING_FRACTION = 0.25  # of the budget and of the timeout
_TOP_K_Z_SCORE = 2.0
_MAX_GROWTH_FACTOR = 8  # of the sample count in one round
_MAX_TOP_K_GROWTH_FACTOR = 2
_COMPILED_TASK_PREDICTION_COUNT = 2**15
_BLACK_BOX_TASK_PAIR_COUNT = 2560
_MAX_TASK_ELEMENT_COUNT = 2**22
_TASKS_PER_ROUND = 64  # approximate


def count_min_predictions(context: AnalysisContext) -> int:
    scored_row_count = min(context.row_count, _MIN_SCORED_ROW_COUNT)
    sample_cost = _count_sample_predictions(context, _get_min_donor_count(context))
    return 2 * scored_row_count * _count_row_predictions(context) + _MIN_SAMPLE_COUNT * sample_cost


def limit_rows(context: AnalysisContext) -> tuple[AnalysisContext, RowBatch]:
    """Return the context to score and the rows to sample, which are fewer if limits require it."""
    meter, rows = get_meter(), context.sample.drop_zero_weights()
    timely_count = inf
    if meter.remaining_seconds < inf and _count_spare_rows(context) > 4 * _MIN_SCORED_ROW_COUNT:
        rate = PredictionRate()
        context.predict(rows.head(_MIN_SCORED_ROW_COUNT))
        timely_count = _SCORING_FRACTION * rate.estimate_predictions_until_deadline()
        timely_count /= _count_row_predictions(context)
    spare_count = _count_spare_rows(context)
    max_row_count = _MIN_SCORED_ROW_COUNT + min(spare_count, timely_count)
    if context.row_count <= max_row_count:
        return context, rows
    rows = rows.head(int(max_row_count))
    limit = "timeout" if timely_count < spare_count else "budget"
    message = (
        f"SAGE uses a random {len(rows):,} of the {context.row_count:,} rows, because of "
        f"{format_option(limit)}."
    )
    context = replace(context, executor=context.create_executor(rows))
    return context.with_notes([Note(message, code="rows_subsampled")]), rows


def sample_contributions(
    context: AnalysisContext, rows: RowBatch, mean_prediction: FloatArray
) -> tuple[ContributionAccumulator, list[Note]]:
    batch_sizes = [len(batch) for batch in rows.split(SAGE_BATCH_ROW_COUNT)]
    row_cost, meter = _count_row_predictions(context), get_meter()
    budget = meter.remaining_predictions - batch_sizes[0] * row_cost
    if budget == inf:
        budget = context.backend.default_prediction_budget * context.backend.model_count
    donor_count = _choose_donor_count(context, mean_prediction, budget)
    sample_cost = _count_sample_predictions(context, donor_count)
    max_sample_count = max(int(budget // sample_cost), _MIN_SAMPLE_COUNT)
    # The first round cannot be interrupted, so a timeout keeps it short.
    first_count = (
        _MIN_SAMPLE_COUNT if meter.remaining_seconds < inf else _MIN_CONVERGED_SAMPLE_COUNT
    )
    objective = context.require_objective()
    job = SageJob(
        label="SAGE",
        link=objective.link,
        batch_row_count=SAGE_BATCH_ROW_COUNT,
        predictions_per_row=max_sample_count * sample_cost // len(rows),
        tasks_per_batch=_TASKS_PER_ROUND,
        objective=objective,
        feature_count=len(context.features),
        donor_count=donor_count,
        task_row_count=_count_task_rows(context, donor_count, mean_prediction.size),
        first_row_count=min(first_count, max_sample_count, batch_sizes[0]),
    )
    convergence = _create_convergence_rule(context, rows, max_sample_count)
    growth_factor = _MAX_TOP_K_GROWTH_FACTOR if context.options.top_k else _MAX_GROWTH_FACTOR
    schedule = _RoundSchedule(job, convergence, batch_sizes, row_cost, sample_cost, growth_factor)
    contributions = accumulate_statistics(job, context.create_executor(rows), schedule)
    if convergence.has_converged(contributions):
        return contributions, []
    limit = format_option("timeout" if meter.remaining_seconds <= 0 else "budget")
    message = (
        f"SAGE stopped after {contributions.sums.row_count[0]:,} samples with a Monte Carlo error "
        f"of {min(convergence.get_error(contributions), 1):.1%} of the values' range; the "
        f"tolerance is {convergence.tolerance:.1%}. Increase {limit}."
    )
    return contributions, [Note(message, code="budget_exhausted")]


@dataclass(frozen=True)
class _RoundSchedule:
    """Rounds grow with the sample count, so that they have tasks for many threads."""

    job: SageJob
    convergence: ConvergenceRule[ContributionAccumulator]
    batch_sizes: list[int]
    row_cost: int
    sample_cost: int
    max_growth_factor: int
    rate: PredictionRate = field(default_factory=PredictionRate)

    def plan_next_round(
        self, statistics: ContributionAccumulator, completed_round: Round
    ) -> Round | None:
        if self.convergence.has_converged(statistics):
            return None
        previous = self.job.resolve_round(completed_round)
        batch_index, start = previous.batch_index, previous.stop
        if start == self.batch_sizes[batch_index]:
            batch_index, start = (batch_index + 1) % len(self.batch_sizes), 0
        batch_size = self.batch_sizes[batch_index]
        loading_cost = batch_size * self.row_cost * (batch_index != previous.batch_index)
        row_count = min(
            self._choose_row_count(statistics),
            batch_size - start,
            self.convergence.max_cost - statistics.sums.row_count[0],
            (get_meter().remaining_predictions - loading_cost) / self.sample_cost,
        )
        if row_count < 1:
            return None
        stop = start + int(row_count)
        return SageRound(previous.index + 1, batch_index=batch_index, start=start, stop=stop)

    def estimate_progress(self, statistics: ContributionAccumulator) -> float:
        return self.convergence.estimate_progress(statistics)

    def _choose_row_count(self, statistics: ContributionAccumulator) -> int:
        """Return a multiple of a fixed step, so that a black box receives few batch shapes."""
        sample_count = statistics.sums.row_count[0]
        progress = max(self.estimate_progress(statistics), 1 / self.max_growth_factor)
        missing_count = sample_count / progress - sample_count
        # A round that the deadline interrupts is discarded.
        timely_count = self.rate.estimate_predictions_until_deadline() / self.sample_cost / 2
        step = _MIN_CONVERGED_SAMPLE_COUNT
        if timely_count < step:
            return _MIN_SAMPLE_COUNT
        return step * int(min(missing_count // step + 1, timely_count / step))


def _create_convergence_rule(
    context: AnalysisContext, rows: RowBatch, max_sample_count: int
) -> ConvergenceRule[ContributionAccumulator]:
    row_counts = np.array([len(rows), *map(np.count_nonzero, rows.segment_masks)])
    tolerance = context.options.tolerance
    return ConvergenceRule(
        get_error=partial(_compute_relative_error, row_counts),
        tolerance=_DEFAULT_TOLERANCE if tolerance is None else tolerance,
        get_cost=lambda contributions: contributions.sums.row_count[0],
        max_cost=max_sample_count,
        min_cost=_MIN_CONVERGED_SAMPLE_COUNT,
        is_sufficient=partial(_has_decided_top_k, row_counts, context.options.top_k),
    )


def _compute_relative_error(row_counts: IntArray, contributions: ContributionAccumulator) -> float:
    segments = _select_monitored_segments(row_counts, contributions)
    return max((segment.compute_relative_error() for segment in segments), default=inf)


def _has_decided_top_k(
    row_counts: IntArray, top_k: int | None, contributions: ContributionAccumulator
) -> bool:
    def is_decided(segment: ContributionAccumulator) -> bool:
        means, margins = segment.sums.means, _TOP_K_Z_SCORE * segment.monte_carlo_errors
        return is_top_k_decided(means - margins, means + margins, top_k)

    segments = _select_monitored_segments(row_counts, contributions) if top_k else []
    return bool(segments) and all(map(is_decided, segments))


def _select_monitored_segments(
    row_counts: IntArray, contributions: ContributionAccumulator
) -> list[ContributionAccumulator]:
    """Segments count until each row has been sampled; then their sampling error dominates."""
    sample_counts = contributions.sums.row_count
    if (sample_counts < np.minimum(row_counts, _MIN_CONVERGED_SAMPLE_COUNT))[1:].any():
        return []  # the error estimate of a segment with 0 or 1 samples would be 0
    segment_count = len(sample_counts) if sample_counts[0] < row_counts[0] else 1
    return [contributions.get_segment(index) for index in range(segment_count)]


def _count_row_predictions(context: AnalysisContext) -> int:
    """Bound the cost of loading a row into an evaluator."""
    return context.backend.model_count * context.fold_count


def _count_sample_predictions(context: AnalysisContext, donor_count: int) -> int:
    # Sparse rows and their donors are predicted once more when they are made dense.
    dense_cost = (donor_count + 1) * context.sample.table.is_sparse
    return context.backend.model_count * (donor_count * len(context.features) + dense_cost)


def _count_spare_rows(context: AnalysisContext) -> float:
    """Return how many rows above the minimum the budget can score, and load again as donors."""
    spare_predictions = get_meter().remaining_predictions - count_min_predictions(context)
    row_cost = 2 * _count_row_predictions(context)
    return min(_SCORING_FRACTION * spare_predictions / row_cost, context.row_count)


def _get_min_donor_count(context: AnalysisContext) -> int:
    is_classification = context.output_spec.is_classification
    return _MIN_CLASSIFICATION_DONOR_COUNT if is_classification else _REGRESSION_DONOR_COUNT


def _choose_donor_count(
    context: AnalysisContext, mean_prediction: FloatArray, budget: float
) -> int:
    donor_count = min_count = _get_min_donor_count(context)
    if context.output_spec.is_classification:
        # The logarithm of a mean probability is biased unless the donors include the rarest class.
        min_probability = max(min(mean_prediction.min(), 1 - mean_prediction.max()), 1e-3)
        donor_count = 10 * int(min(0.5 / min_probability, 50))
    # With so few samples, the Monte Carlo error far exceeds that bias.
    max_count = 10 * int(budget // (_MIN_SAMPLE_COUNT * _count_sample_predictions(context, 10)))
    return max(min(donor_count, max_count), min_count)


def _count_task_rows(context: AnalysisContext, donor_count: int, output_count: int) -> int:
    """A compiled task predicts all steps in one call, and a black box needs one call per step."""
    feature_count = len(context.features)
    pair_count = _BLACK_BOX_TASK_PAIR_COUNT
    if context.backend.multiplications_per_prediction is not None:
        pair_count = _COMPILED_TASK_PREDICTION_COUNT // feature_count
    pair_count = min(pair_count, _MAX_TASK_ELEMENT_COUNT // (feature_count * output_count))
    # A power of 2 divides the rounds evenly.
    return 1 << max(pair_count // donor_count, 1).bit_length() - 1
