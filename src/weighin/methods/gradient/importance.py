"""Builds the `Importance` of a gradient method from the statistics of each fold's model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from weighin.core.arrays import BoolArray, FloatArray
from weighin.core.errors import format_list
from weighin.core.notes import Note
from weighin.methods.gradient.jobs import FoldResult, GradientReducer, GradientStatistics
from weighin.methods.gradient.model_gradients import flag_nondifferentiable_features
from weighin.methods.result_builder import build_descriptive_importance, build_segmented_importance
from weighin.preparation.context import AnalysisContext
from weighin.results.types.importance import Importance
from weighin.stats.intervals import Estimate, estimate_from_influence

type DirectionFunction[S] = Callable[[Sequence[S]], FloatArray | None]


def build_gradient_importance[S: GradientStatistics](
    context: AnalysisContext,
    method: str,
    folds: Sequence[FoldResult[S]],
    notes: Sequence[Note] = (),
    compute_direction: DirectionFunction[S] | None = None,
) -> Importance:
    """Average the folds' values. Nondifferentiable features get NaN."""
    fold_masks = [
        fold.get_cached(flag_nondifferentiable_features) for fold in context.fold_contexts
    ]
    undefined_mask = np.any(fold_masks, axis=0)
    all_notes = (*notes, *_diagnose_gradients(context, undefined_mask))

    def build_segment(index: int) -> Importance:
        segment_folds = [fold.get_segment(index) for fold in folds]
        magnitudes = np.array(  # (fold, output, feature)
            [fold.reducer.estimate_magnitudes(fold.statistics) for fold in segment_folds]
        )
        has_weight = np.array(
            [fold.statistics.row_terms.total_weight > 0 for fold in segment_folds]
        )
        magnitudes[~has_weight] = np.nan
        magnitudes[:, :, undefined_mask] = np.nan
        by_model = magnitudes.mean(axis=1).T
        nonempty_folds = [segment_folds[index] for index in np.flatnonzero(has_weight)]
        estimate = _estimate_intervals(
            context, by_model[:, has_weight].mean(axis=1), nonempty_folds
        )
        statistics = [fold.statistics for fold in nonempty_folds]
        direction = compute_direction(statistics) if compute_direction else None
        return build_descriptive_importance(
            context,
            method,
            estimate,
            _merge_statistics(statistics).row_terms.unit_weights,
            all_notes,
            direction=None if direction is None else np.where(undefined_mask, np.nan, direction),
            by_output=magnitudes[has_weight].mean(axis=0).T,
            by_model=by_model if len(folds) > 1 else None,
            outputs=context.output_spec.get_output_names(magnitudes.shape[1]),
            scale=context.output_spec.scale_name,
        )

    row_counts = np.sum([fold.statistics.row_terms.row_count for fold in folds], axis=0)
    total_weights = np.sum([fold.statistics.row_terms.unit_weights for fold in folds], axis=(0, 2))
    return build_segmented_importance(context, build_segment, row_counts, total_weights)


def _estimate_intervals[S: GradientStatistics](
    context: AnalysisContext, values: FloatArray, folds: Sequence[FoldResult[S]]
) -> Estimate:
    # The folds' rows are pooled, because a fold may have too few units for a jackknife of its own.
    pooled = _merge_statistics([fold.statistics for fold in folds])
    reference_influences = [
        fold.reducer.compute_reference_influence(fold.statistics) for fold in folds
    ]
    influence = _compute_row_influence(folds[0].reducer, pooled, folds[0].sample_statistics)
    influence += np.mean(reference_influences, axis=0)
    is_undefined = np.isnan(values)
    influence[is_undefined] = 0  # NaN would propagate to the rank intervals of all features
    estimate = estimate_from_influence(
        values, influence, pooled.row_terms.unit_fractions, context.standard_error_factor
    )
    standard_errors = np.where(is_undefined, np.nan, estimate.standard_errors)
    return replace(estimate, standard_errors=standard_errors)


def _compute_row_influence[S: GradientStatistics](
    reducer: GradientReducer[S], statistics: S, sample_statistics: S | None
) -> FloatArray:
    """Compute the rows' influence, with the rows of the scale sample in that sample's units.

    Those rows also determine the scales or the baseline, and the covariance of the two errors
    counts only within a unit. The mixture below restores it and preserves the variance.
    """
    influence = reducer.compute_row_influence(statistics)
    if sample_statistics is None:
        return influence
    fraction = min(sample_statistics.row_terms.total_weight / statistics.row_terms.total_weight, 1)
    sample_influence = reducer.compute_row_influence(sample_statistics)
    return np.asarray(np.sqrt(1 - fraction) * influence + fraction * sample_influence)


def _merge_statistics[S: GradientStatistics](statistics: Sequence[S]) -> S:
    return reduce(lambda first, second: first.merge(second), statistics)


def _diagnose_gradients(context: AnalysisContext, undefined_mask: BoolArray) -> Iterator[Note]:
    if names := format_list(np.array(context.features.names)[undefined_mask]):
        yield Note(
            f"Gradient methods do not apply to {names}: the model is not differentiable with "
            "respect to them. Use permutation importance.",
            code="nondifferentiable_features",
        )
    if not context.backend.has_exact_gradients:
        yield Note(
            "The model provides no gradients, so they are estimated by finite differences.",
            code="finite_difference_gradients",
        )
