from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from support import make_linear_network, sample_normal, wrap_as_black_box

from weighin.core.prediction_meter import open_meter
from weighin.evaluation.perturbations import FeatureReplacement, RowPairs
from weighin.execution.driver import accumulate_statistics
from weighin.execution.jobs import BatchJob, BatchPlan, Round
from weighin.execution.stopping import ConvergenceRule
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_unscored_context
from weighin.stats.accumulators import MeanAccumulator

X = sample_normal(1000, 3)
COEFFICIENTS = np.array([1.0, -2.0, 0.0])


@dataclass(frozen=True, eq=False, kw_only=True)
class OcclusionJob(BatchJob):
    """A new method: the change in prediction when a feature takes the value of row 0."""

    def plan_batch(self, batch, round_):
        row_count, evaluator = len(batch.rows), batch.evaluator
        pairs = RowPairs(np.arange(row_count), np.full((row_count, 1), row_count))

        def compute_changes(feature_index):
            if round_.active_features is not None and feature_index not in round_.active_features:
                return np.zeros((row_count, 1))
            predictions = evaluator.predict_perturbed(FeatureReplacement(feature_index, pairs))
            return evaluator.baseline_predictions[:row_count] - predictions

        tasks = [partial(compute_changes, index) for index in range(3)]
        return BatchPlan(
            tasks, lambda parts: MeanAccumulator.from_rows(batch.rows, np.hstack(parts))
        )


class SecondRoundForFirstFeature:
    def plan_next_round(self, statistics, completed_round):
        return None if completed_round.index else Round(1, np.array([0]))

    def estimate_progress(self, statistics):
        return 0.5


def run_occlusion(stopping=None, tasks_per_batch=3, job_type=OcclusionJob, **options):
    model = wrap_as_black_box(make_linear_network(*COEFFICIENTS))
    context = prepare_unscored_context(model, X, Options(**options))
    job = job_type(
        label="Occluding",
        link=context.output_spec.link,
        batch_row_count=64,
        tasks_per_batch=tasks_per_batch,
        donor_indices=np.array([0]),
    )
    return accumulate_statistics(job, context.executor, stopping)


def test_new_job_gets_weights_and_segments_from_its_accumulator():
    weights, is_positive = np.arange(1000) % 3, X[:, 0] > 0
    statistics = run_occlusion(sample_weight=weights, by=is_positive)
    for index, row_mask in enumerate([slice(None), ~is_positive, is_positive]):
        expected = COEFFICIENTS * (np.average(X[row_mask], 0, weights[row_mask]) - X[0])
        np.testing.assert_allclose(statistics.get_segment(index).means, expected, atol=1e-12)


def test_influence_gives_standard_error_of_the_mean():
    standard_errors = np.linalg.norm(run_occlusion().get_segment(0).influence, axis=1)
    expected = np.abs(COEFFICIENTS) * X.std(axis=0) / np.sqrt(len(X))
    np.testing.assert_allclose(standard_errors, expected, rtol=0.01)


@pytest.mark.parametrize("tasks_per_batch", [1, 3])
def test_scheduling_does_not_change_statistics(tasks_per_batch):
    statistics = run_occlusion(tasks_per_batch=tasks_per_batch, n_jobs=4)
    np.testing.assert_array_equal(statistics.unit_sums, run_occlusion(n_jobs=1).unit_sums)


def test_stopping_rule_selects_active_features():
    sums = run_occlusion(SecondRoundForFirstFeature()).unit_sums.sum(axis=(0, 1))
    np.testing.assert_allclose(sums, [2, 1, 1] * COEFFICIENTS * (X - X[0]).sum(axis=0))


@pytest.mark.parametrize(
    ("tolerance", "min_cost", "max_cost", "expected_round_count"),
    [(1 / 2500, 0, 10_000, 3), (1, 3500, 10_000, 4), (0, 0, 2000, 2)],
)
def test_convergence_rule_stops_on_error_or_cost(
    tolerance, min_cost, max_cost, expected_round_count
):
    stopping = ConvergenceRule(
        get_error=lambda statistics: 1 / statistics.row_count[0],
        tolerance=tolerance,
        get_cost=lambda statistics: statistics.row_count[0],
        max_cost=max_cost,
        min_cost=min_cost,
    )
    assert run_occlusion(stopping).row_count[0] == expected_round_count * len(X)


@dataclass(frozen=True, eq=False, kw_only=True)
class InterruptedJob(OcclusionJob):
    def plan_batch(self, batch, round_):
        def raise_interrupt():
            raise KeyboardInterrupt

        plan = super().plan_batch(batch, round_)
        tasks = [raise_interrupt] if batch.rows.batch_index == 1 else plan.tasks
        return BatchPlan(tasks, plan.combine)


@pytest.mark.parametrize("tasks_per_batch", [1, 3])
def test_cancelled_tasks_do_not_hide_keyboard_interrupt(tasks_per_batch):
    with pytest.raises(KeyboardInterrupt):
        run_occlusion(tasks_per_batch=tasks_per_batch, job_type=InterruptedJob, n_jobs=4)


ENDLESS_RULE = ConvergenceRule(
    get_error=lambda statistics: 1.0, tolerance=0, get_cost=lambda statistics: 0, max_cost=1
)


@dataclass(frozen=True, eq=False, kw_only=True)
class ThirdRoundInterruptedJob(OcclusionJob):
    def plan_batch(self, batch, round_):
        if round_.index == 2 and batch.rows.batch_index == 3:
            raise KeyboardInterrupt
        return super().plan_batch(batch, round_)


def test_interruption_keeps_only_complete_rounds():
    with pytest.raises(KeyboardInterrupt) as caught:
        run_occlusion(ENDLESS_RULE, job_type=ThirdRoundInterruptedJob)
    assert caught.value.partial_statistics.row_count[0] == 2 * len(X)


@pytest.mark.parametrize(("limit", "round_count"), [({"timeout": 0}, 1), ({"budget": 11_000}, 2)])
def test_limit_in_a_later_round_returns_the_complete_rounds(limit, round_count):
    with open_meter(**limit):
        assert run_occlusion(ENDLESS_RULE).row_count[0] == round_count * len(X)
