"""Drop-column importance: the increase in held-out loss after retraining without a feature."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import batched
from typing import Any

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.seeding import RandomState, create_rng
from weighin.methods.result_builder import build_scored_importance, build_segmented_importance
from weighin.methods.retraining import FoldScore, Retrainer
from weighin.preparation.argument_types import (
    ColumnSelection,
    FeatureGroups,
    InputData,
    ModelLike,
    RowValues,
    Scoring,
)
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import Options
from weighin.preparation.public import public_api
from weighin.preparation.training import plan_training
from weighin.results.types.importance import Importance
from weighin.stats.accumulators import BaselineAccumulator
from weighin.stats.intervals import Estimate, estimate_from_replicates
from weighin.stats.robust_loss import bound_losses, combine_raw_and_bounded, compute_loss_scales
from weighin.training.parallel import run_fits

# Variant 0 has all features, and variant `1 + j` lacks feature `j`.
_FULL_VARIANT = 0

type _ScoreTable = Sequence[Sequence[FoldScore]]  # by variant, then by fold


@public_api
def drop_column(
    estimator: ModelLike | None,
    X: InputData,
    y: RowValues,
    *,
    cv: Any = 5,
    task: str | None = None,
    scoring: Scoring | None = None,
    greater_is_better: bool | None = None,
    sample_weight: RowValues | None = None,
    groups: RowValues | None = None,
    time: RowValues | None = None,
    by: RowValues | None = None,
    feature_names: Sequence[str] | None = None,
    feature_groups: FeatureGroups | None = None,
    probes: ColumnSelection = None,
    output: int | str | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Importance:
    """Retrain without each feature on every fold, and test the per-fold differences in score.

    With `by`, the same models are also scored on each segment's held-out rows.

    Parameters
    ----------
    X : array or frame
        Rows by features. Every row is used for training, and is held out once.
    y : array-like
        The target of each row.

    Returns
    -------
    Importance
        The increase in held-out loss or decrease in score, with `low`, `high`, `p_values` and
        `matters`.

    Examples
    --------
    >>> import numpy as np, weighin as wi
    >>> from sklearn.linear_model import Ridge
    >>> X = np.random.default_rng(0).normal(size=(2000, 2))
    >>> wi.drop_column(Ridge(), X, 2 * X[:, 0] - X[:, 1]).values.round().tolist()
    [4.0, 1.0]
    """
    plan = plan_training(estimator, X, y, Options.from_arguments(locals()), cv, task)
    cross_fit = plan.create_cross_fit(X)
    seeds = _draw_seeds(plan.options.seed, _FULL_VARIANT, cross_fit.fold_count)
    return estimate_drop_column(plan.train_models(replace(cross_fit, seeds=seeds), X))


def estimate_drop_column(context: AnalysisContext) -> Importance:
    retrainer = Retrainer.from_context(context)
    scores = _score_variants(context, retrainer)
    totals = reduce(BaselineAccumulator.merge, (fold.totals for fold in scores[_FULL_VARIANT]))
    bounded = _compute_bounded_differences(retrainer, scores)

    def build_segment(index: int) -> Importance:
        by_variant = [[fold.totals.get_segment(index) for fold in folds] for folds in scores]
        differences = None if bounded is None else bounded[index]
        return _build_result(
            context, by_variant, totals.get_segment(index), differences, is_segment=index > 0
        )

    return build_segmented_importance(context, build_segment, totals.row_count, totals.total_weight)


def _draw_seeds(seed: int, variant: int, fold_count: int) -> tuple[int, ...]:
    """Give every fit its own seed, so that the standard errors include the training variance."""
    rngs = (create_rng(seed, "retrain", fold, variant) for fold in range(fold_count))
    return tuple(int(rng.integers(2**31)) for rng in rngs)


def _score_variants(context: AnalysisContext, retrainer: Retrainer) -> _ScoreTable:
    options, fold_count = context.options, retrainer.cross_fit.fold_count
    fits = [
        (retrainer, variant, fold, seed)
        for variant in range(1 + len(context.features))
        for fold, seed in enumerate(_draw_seeds(options.seed, variant, fold_count))
    ]
    scores = []
    if _draw_seeds(options.seed, _FULL_VARIANT, fold_count) == retrainer.cross_fit.seeds:
        scores = retrainer.score_trained_models(context)
    scores += run_fits(
        _score_variant, fits[len(scores) :], options.n_jobs, "Retraining", options.progress
    )
    return list(batched(scores, fold_count))


def _score_variant(retrainer: Retrainer, variant: int, fold: int, seed: int) -> FoldScore:
    table = retrainer.remove_features([] if variant == _FULL_VARIANT else [variant - 1])
    return retrainer.fit_and_score(table, fold, seed)


def _compute_bounded_differences(retrainer: Retrainer, scores: _ScoreTable) -> FloatArray | None:
    """Return the mean increases in the bounded loss, by segment, feature and fold."""
    by_fold = []
    for fold, fold_scores in enumerate(zip(*scores, strict=True)):
        full_losses = fold_scores[_FULL_VARIANT].row_losses
        if full_losses is None:
            return None
        scales = compute_loss_scales(full_losses)
        losses = [bound_losses(score.row_losses, scales).mean(axis=0) for score in fold_scores]
        rows = retrainer.get_held_out_rows(fold)
        row_weights = retrainer.objective.get_row_weights(rows)
        weights = np.array([np.ones(len(rows)), *rows.segment_masks])
        weights *= 1 if row_weights is None else row_weights
        totals = weights.sum(axis=1, keepdims=True)
        means = weights @ np.transpose(losses) / np.where(totals > 0, totals, np.nan)
        by_fold.append(means[:, 1:] - means[:, :1])
    return np.stack(by_fold, axis=-1)


def _build_result(
    context: AnalysisContext,
    by_variant: Sequence[Sequence[BaselineAccumulator]],
    totals: BaselineAccumulator,
    bounded_differences: FloatArray | None,
    is_segment: bool,
) -> Importance:
    scores = np.array([[fold.score for fold in folds] for folds in by_variant])
    constant_scores = np.array([fold.constant_score for fold in by_variant[_FULL_VARIANT]])
    metric = context.require_objective().metric
    differences = metric.loss_sign * (scores[1:] - scores[0])
    # A segment may have no rows in some folds, or too few for the metric to be defined.
    is_scored = np.isfinite(scores).all(axis=0)
    if metric.uses_ranks_only and context.output_spec.target_type.has_exclusive_classes:
        # With a single class, the AUC of every model is 0.5, which would shrink the differences.
        class_counts = [fold.true_class_counts for fold in by_variant[_FULL_VARIANT]]
        is_scored &= np.count_nonzero(class_counts, axis=1) > 1
    if not is_segment or not is_scored.any():
        is_scored[:] = True
    baseline = replace(
        totals,
        total_weight=1.0,
        weighted_score=scores[0, is_scored].mean(),
        weighted_constant_score=constant_scores[is_scored].mean(),
    )
    estimate = _estimate_mean(differences[:, is_scored])
    if bounded_differences is not None:
        bounded_p_values = _estimate_mean(bounded_differences[:, is_scored]).p_values
        p_values = combine_raw_and_bounded(estimate.p_values, bounded_p_values)
        estimate = replace(estimate, p_values=p_values)
    return build_scored_importance(context, "drop_column", estimate, baseline, by_model=differences)


def _estimate_mean(differences: FloatArray) -> Estimate:
    """Estimate the mean over folds. With a single fold, the standard errors are undefined."""
    if differences.shape[1] > 1:
        return estimate_from_replicates(differences)
    undefined = estimate_from_replicates(np.full((len(differences), 2), np.nan))
    return replace(undefined, values=differences[:, 0])
