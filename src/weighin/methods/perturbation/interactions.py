"""Pairwise interactions: the prediction variance that two features produce only jointly."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, cast

import numpy as np

from weighin.core.arrays import IntArray, to_host
from weighin.core.errors import WeighinError
from weighin.core.notes import Note
from weighin.core.prediction_meter import get_meter, open_meter
from weighin.core.seeding import RandomState
from weighin.data.features import FeatureSet
from weighin.data.lookup import list_selected_keys
from weighin.evaluation.perturbations import FeatureReplacement, RowPairs
from weighin.evaluation.reducers.baseline import summarize_rows
from weighin.evaluation.reducers.squared_difference import (
    MAX_CACHED_FEATURE_COUNT,
    SecondDifference,
    SquareSummation,
)
from weighin.evaluation.rounding import RoundingBound
from weighin.execution.driver import accumulate_statistics
from weighin.execution.jobs import BatchPlan, LoadedBatch, Round
from weighin.methods.perturbation.additive_scale import AdditiveScale, choose_additive_scale
from weighin.methods.perturbation.interaction_screening import FeaturePair, screen_pairs
from weighin.methods.perturbation.pair_estimator import (
    ItemEstimates,
    PairEstimator,
    compute_unit_fractions,
    estimate_in_stages,
)
from weighin.methods.perturbation.pair_jobs import (
    PairJob,
    choose_batch_row_count,
    plan_pair_tasks,
)
from weighin.methods.perturbation.sort_keys import project_predictions
from weighin.methods.perturbation.stages import MIN_ROW_COUNT, RowCost
from weighin.methods.result_builder import build_descriptive_importance
from weighin.preparation.argument_types import (
    ColumnSelection,
    Device,
    FeatureGroups,
    InputData,
    ModelLike,
    Preprocessor,
    RowValues,
)
from weighin.preparation.budget import require_predictions
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_unscored_context
from weighin.preparation.public import public_api
from weighin.results.types.importance import Importance
from weighin.stats.accumulators import (
    BaselineAccumulator,
    PairAccumulator,
    PairStatistics,
)
from weighin.stats.intervals import estimate_from_influence
from weighin.stats.pair_estimates import compute_pair_influence, divide_by_weights

_DEFAULT_FEATURE_COUNT = 16
_MAX_PAIR_COUNT = 20_000

type PairSelection = Sequence[str | int] | Sequence[Sequence[str | int]]


@public_api
def interactions(
    model: ModelLike,
    X: InputData,
    *,
    features: PairSelection | None = None,
    n_repeats: int | None = None,
    budget: int | None = None,
    timeout: float | None = None,
    tolerance: float | None = None,
    top_k: int | None = None,
    sample_weight: RowValues | None = None,
    groups: RowValues | None = None,
    time: RowValues | None = None,
    by: RowValues | None = None,
    feature_names: Sequence[str] | None = None,
    feature_groups: FeatureGroups | None = None,
    feature_axis: int | None = None,
    lags: bool = False,
    padding: float | bool | None = None,
    categorical: ColumnSelection = None,
    preprocess: Preprocessor | None = None,
    probes: ColumnSelection = None,
    output: int | str | None = None,
    output_kind: str | None = None,
    batch_size: int | None = None,
    device: Device | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Importance:
    """Compute the interaction variance of feature pairs, with 95% confidence intervals.

    The value is exactly 0 if the two effects are additive. A classifier is measured on its logits.

    Parameters
    ----------
    features : sequence, optional
        Pairs such as ``[("a", "b")]``, or features (names, indices or a Boolean mask) of which
        every pair is measured. The default is the 16 features with the strongest interactions.

    Returns
    -------
    Importance
        One value for each of its `pairs`, with `low` and `high`.

    Examples
    --------
    >>> import numpy as np, weighin as wi
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> result = wi.interactions(lambda X: X[:, 0] * X[:, 1] + X[:, 2], X)
    >>> result.pairs, result.values.round().tolist()
    ((('x0', 'x1'), ('x0', 'x2'), ('x1', 'x2')), [1.0, 0.0, 0.0])
    """
    context = prepare_unscored_context(model, X, Options.from_arguments(locals()))
    return estimate_interactions(context, features)


def estimate_interactions(
    context: AnalysisContext,
    features: PairSelection | None = None,
    max_feature_count: int = _DEFAULT_FEATURE_COUNT,
    repeat_count: int | None = None,
) -> Importance:
    require_predictions(count_min_predictions_interactions(context, features, max_feature_count))
    sampling_count = _count_min_sampling_predictions(context, features, max_feature_count)
    with open_meter(get_meter().remaining_predictions - sampling_count):
        scale = choose_additive_scale(context)
        if features is None:
            feature_pairs, notes = screen_pairs(context, scale, max_feature_count)
        else:
            feature_pairs, notes = _parse_pairs(context.features, features), []
    if not 0 < len(feature_pairs) <= _MAX_PAIR_COUNT:
        raise WeighinError(
            f"interactions requires 1 to {_MAX_PAIR_COUNT:,} feature pairs; got "
            f"{len(feature_pairs):,}.",
            code="invalid_pair_count",
        )
    estimator = _InteractionEstimator(context, feature_pairs, scale, notes)
    estimator.default_repeat_count = repeat_count or estimator.default_repeat_count
    return estimate_in_stages(estimator)


def count_min_predictions_interactions(
    context: AnalysisContext,
    features: PairSelection | None = None,
    max_feature_count: int = _DEFAULT_FEATURE_COUNT,
) -> int:
    is_screened = features is None and len(context.features) > max_feature_count
    # The factor leaves room for the scale, which takes a fraction of whatever is available.
    row_cost = 2 * (1 + is_screened * (1 + len(context.features)))
    preliminary_count = context.backend.model_count * MIN_ROW_COUNT * row_cost
    return preliminary_count + _count_min_sampling_predictions(context, features, max_feature_count)


def _count_min_sampling_predictions(
    context: AnalysisContext, features: PairSelection | None, max_feature_count: int
) -> int:
    if features is None:
        pairs = list(combinations(range(min(len(context.features), max_feature_count)), 2))
    else:
        pairs = _parse_pairs(context.features, features)
    return _InteractionEstimator(context, pairs).count_min_predictions()


@dataclass(frozen=True, eq=False, kw_only=True)
class _InteractionJob(PairJob[PairStatistics]):
    """All features share their donors, so that each single replacement serves all its pairs."""

    feature_pairs: list[FeaturePair]
    rounding: RoundingBound

    def plan_batch(self, batch: LoadedBatch, round_: Round) -> BatchPlan[Any, PairStatistics]:
        sampler, evaluator = self.create_sampler(batch), batch.evaluator
        keys = project_predictions(to_host(evaluator.baseline_predictions))
        pairs = RowPairs(np.arange(len(keys)), sampler.draw_donors(keys[None])[0])
        summation = SquareSummation(sampler, evaluator.baseline_predictions, self.fold_count)
        reducer = SecondDifference(summation, self.rounding, evaluator, pairs)

        def replace_pair(feature_pair: FeaturePair) -> tuple[PairAccumulator]:
            return (evaluator.reduce_perturbed(FeatureReplacement(feature_pair, pairs), reducer),)

        tasks = [partial(replace_pair, feature_pair) for feature_pair in self.feature_pairs]
        return plan_pair_tasks(tasks, summarize_rows(batch.rows), summation.pair_weights)


@dataclass(eq=False)
class _InteractionEstimator(PairEstimator):
    context: AnalysisContext
    feature_pairs: list[FeaturePair]
    optional_scale: AdditiveScale | None = None  # not needed for counting predictions
    notes: Sequence[Note] = ()

    def __post_init__(self) -> None:
        self.item_count = len(self.feature_pairs)
        # One order cannot stratify all features, so the repeats are almost independent.
        options, row_count = self.context.options, self.context.row_count
        self.default_repeat_count = options.get_repeat_count(row_count, is_stratified=False)

    @property
    def _scale(self) -> AdditiveScale:
        return cast(AdditiveScale, self.optional_scale)

    def compute_row_cost(self, item_indices: IntArray) -> RowCost:
        feature_count = len({index for item in item_indices for index in self.feature_pairs[item]})
        is_cached = feature_count <= MAX_CACHED_FEATURE_COUNT
        return RowCost(
            0, len(item_indices) + (feature_count if is_cached else 2 * len(item_indices))
        )

    def accumulate(
        self, context: AnalysisContext, repeat_count: int, item_indices: IntArray
    ) -> PairStatistics:
        output_count = len(context.output_spec.output_names)
        job = _InteractionJob(
            label="Measuring interactions",
            link=self._scale.link,
            batch_row_count=choose_batch_row_count(context, repeat_count * output_count),
            predictions_per_row=len(item_indices) * repeat_count,
            tasks_per_batch=len(item_indices),
            repeat_count=repeat_count,
            fold_count=context.fold_count,
            feature_pairs=[self.feature_pairs[index] for index in item_indices],
            rounding=self._scale.rounding,
        )
        return accumulate_statistics(job, context.executor)

    def estimate_segment(
        self, statistics: PairStatistics, segment_index: int, repeat_count: int
    ) -> ItemEstimates:
        segment, factor = statistics.get_segment(segment_index), self.context.standard_error_factor
        sums, weights = segment.sums[0], segment.pair_weights
        values, influence = compute_pair_influence(sums, weights, repeat_count)
        unit_fractions = compute_unit_fractions(segment, segment_index)
        return ItemEstimates(
            estimate_from_influence(values, influence, unit_fractions, factor),
            np.sqrt(sums.monte_carlo_variance) / weights.total,
            divide_by_weights(sums.by_output, weights.by_output),
            divide_by_weights(sums.by_fold, weights.by_fold),
        )

    def build_segment(
        self, context: AnalysisContext, items: ItemEstimates, baseline: BaselineAccumulator
    ) -> Importance:
        names = context.features.names
        name_pairs = tuple((names[first], names[second]) for first, second in self.feature_pairs)
        output_count = 1 if items.by_output is None else items.by_output.shape[1]
        return build_descriptive_importance(
            context,
            "interactions",
            items.estimate,
            baseline.unit_weights,
            self.notes,
            features=tuple(map(" × ".join, name_pairs)),
            pairs=name_pairs,
            probes=(),
            lags=None,
            score=self._scale.name,
            variance=self._scale.variance,
            by_output=items.by_output,
            by_model=items.by_model,
            outputs=context.output_spec.get_output_names(output_count),
        )


def _parse_pairs(feature_set: FeatureSet, selection: PairSelection) -> list[FeaturePair]:
    items = list_selected_keys(selection, feature_set.names)
    if any(isinstance(item, tuple | list) for item in items):
        return list(dict.fromkeys(map(feature_set.find_pair, items)))
    return list(combinations(dict.fromkeys(feature_set.find_indices(items)), 2))
