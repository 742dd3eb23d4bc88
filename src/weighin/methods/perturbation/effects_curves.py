"""Effect curves with their bands: accumulated local effects, partial dependence, Lek profiles."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from weighin.core.arrays import BoolArray, FloatArray, IntArray
from weighin.data.row_batch import RowBatch
from weighin.evaluation.reducers.binned_mean import BinnedAccumulator
from weighin.methods.perturbation.effects_grids import (
    FeatureGrid,
    compute_rug,
    find_nearest_points,
    select_reference_rows,
)
from weighin.methods.perturbation.effects_jobs import GridJob, GridStatistics
from weighin.preparation.context import AnalysisContext
from weighin.results.records.effects import Curve
from weighin.stats.intervals import SIGNIFICANCE_LEVEL

LEK_QUANTILES = np.linspace(0, 1, 6)
_IMPUTED_BIN_WEIGHT = 1e-6  # relative; negligible when a curve is centered
_FOLD_BAND_STDS = 2


class _BinSums(NamedTuple):
    weights: FloatArray  # (bin,)
    sums: FloatArray  # (bin, output)


class SegmentCurves(NamedTuple):
    """The curves for all rows, or for the rows of one segment."""

    curves: tuple[Curve, ...]
    has_rows: bool  # whether any row with a positive weight contributed


def build_mean_curves(
    context: AnalysisContext, job: GridJob, sums: GridStatistics, *, is_partial: bool = False
) -> list[SegmentCurves]:
    """Build accumulated local effects or partial dependence, for all rows and each segment."""
    statistics, by_grid = sums.by_grid, []
    for grid, accumulator in zip(job.grids, statistics, strict=True):
        curves = _build_segment_curves(context, grid, accumulator, job.is_local)
        if is_partial and not accumulator.get_segment(0).weights.any(axis=0).all():
            # An interval that no row has reached leaves the accumulated effect unknown.
            curves = [_mask_points(curve, np.ones(len(grid), bool)) for curve in curves]
        by_grid.append(curves)
    has_rows = np.any([accumulator.weights.any(axis=(1, 2)) for accumulator in statistics], axis=0)
    return list(map(SegmentCurves, zip(*by_grid, strict=True), has_rows.tolist()))


def compute_lek_profiles(
    context: AnalysisContext, grids: Sequence[FeatureGrid]
) -> tuple[Curve, ...]:
    """Vary each feature along its grid, with all other features at each of `LEK_QUANTILES`."""
    features, curves = context.features, []
    reference_rows = np.array(
        [select_reference_rows(context, index, LEK_QUANTILES) for index in range(len(features))]
    )
    source = context.sample.table
    references = source.take_with_donors(
        reference_rows[0], dict(enumerate(reference_rows[features.column_to_feature]))
    )
    for grid in grids:
        donors = grid.row_indices.repeat(len(LEK_QUANTILES))
        table = source.copy_donor_values(
            references.take(np.tile(np.arange(len(LEK_QUANTILES)), len(grid))),
            dict.fromkeys(features.columns[grid.feature_index], donors),
        )
        batch = RowBatch.from_rows(table, np.arange(len(table)))
        predictions = np.mean([fold.predict(batch) for fold in context.fold_contexts], axis=0)
        name, rug = features.names[grid.feature_index], compute_rug(context.sample, grid)
        values = predictions.reshape(len(grid), -1)
        curves.append(Curve(name, grid.points, values, rug=rug, is_rare=grid.is_rare))
    return tuple(curves)


def describe_bands(context: AnalysisContext) -> str:
    if context.cross_fit is None:
        return "Bands are 95% confidence intervals for this model's curve."
    return "Bands are twice the standard deviation over the trained models."


def _build_segment_curves(
    context: AnalysisContext, grid: FeatureGrid, accumulator: BinnedAccumulator, is_local: bool
) -> list[Curve]:
    overall = accumulator.get_segment(0)
    curves = [_build_curve(context, grid, overall, context.sample, is_local)]
    masks = context.sample.segment_masks
    is_categorical = grid.column_index is None
    levels = find_nearest_points(context, grid) if masks and is_local and is_categorical else None
    for index, mask in enumerate(masks, 1):
        segment, segment_grid = accumulator.get_segment(index), grid
        rows = context.sample.take(mask)
        if levels is not None:
            segment_grid = _reweight_levels(grid, levels[mask], rows.effective_weights)
        curve = _build_curve(context, segment_grid, segment, rows, is_local, fallback=overall)
        is_occupied = segment.weights.any(axis=0)
        if is_local and not is_categorical:
            is_occupied = _flag_points_within_range(is_occupied)
        curves.append(_mask_points(curve, ~is_occupied))
    return curves


def _build_curve(
    context: AnalysisContext,
    grid: FeatureGrid,
    accumulator: BinnedAccumulator,
    rows: RowBatch,
    is_local: bool,
    fallback: BinnedAccumulator | None = None,
) -> Curve:
    """Build one segment's curve. A bin without rows takes its mean from `fallback`, if given."""
    total = _sum_replicates(accumulator)
    if fallback is not None:
        overall = _sum_replicates(fallback)
        fraction = total.weights.sum() / overall.weights.sum() or 1.0
        total = _impute_empty_bins(total, _BinSums(*(fraction * array for array in overall)))
    compute_values = partial(_compute_curve_values, grid, is_local)
    replicates = [
        _BinSums(weights, sums)
        for weights, sums in zip(accumulator.weights, accumulator.sums, strict=True)
        if weights.any()
    ]
    name, values = context.features.names[grid.feature_index], compute_values(total)
    curve = Curve(name, grid.points, values, rug=compute_rug(rows, grid), is_rare=grid.is_rare)
    if len(replicates) < 2:
        return curve
    compute_half_width = _compute_fold_band if context.cross_fit else _compute_jackknife_band
    half_width = compute_half_width(compute_values, replicates, total)
    return replace(curve, low=values - half_width, high=values + half_width)


def _compute_curve_values(grid: FeatureGrid, is_local: bool, bins: _BinSums) -> FloatArray:
    means = bins.sums / np.where(bins.weights > 0, bins.weights, 1)[:, None]
    if not is_local:
        return np.asarray(means)
    if grid.level_fractions is not None:  # levels have no order to accumulate along
        return np.asarray(means - grid.level_fractions @ means)
    values = np.vstack([np.zeros_like(means[:1]), means.cumsum(axis=0)])
    return np.asarray(values - bins.weights @ (values[1:] + values[:-1]) / (2 * bins.weights.sum()))


def _compute_jackknife_band(
    compute_values: Callable[[_BinSums], FloatArray], replicates: list[_BinSums], total: _BinSums
) -> FloatArray:
    complements = (
        _BinSums(total.weights - weights, total.sums - sums) for weights, sums in replicates
    )
    curves = [compute_values(_impute_empty_bins(bins, total)) for bins in complements]
    degrees_of_freedom = len(replicates) - 1
    standard_errors = np.sqrt(degrees_of_freedom * np.var(curves, axis=0))
    return np.asarray(stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2) * standard_errors)


def _compute_fold_band(
    compute_values: Callable[[_BinSums], FloatArray], replicates: list[_BinSums], total: _BinSums
) -> FloatArray:
    curves = [compute_values(_impute_empty_bins(bins, total)) for bins in replicates]
    return np.asarray(_FOLD_BAND_STDS * np.std(curves, axis=0, ddof=1))


def _sum_replicates(accumulator: BinnedAccumulator) -> _BinSums:
    return _BinSums(accumulator.weights.sum(axis=0), accumulator.sums.sum(axis=0))


def _impute_empty_bins(bins: _BinSums, reference: _BinSums) -> _BinSums:
    """Give each bin without rows the mean that it has in `reference`, with a negligible weight."""
    has_rows = bins.weights > 0
    return _BinSums(
        np.where(has_rows, bins.weights, _IMPUTED_BIN_WEIGHT * reference.weights),
        np.where(has_rows[:, None], bins.sums, _IMPUTED_BIN_WEIGHT * reference.sums),
    )


def _reweight_levels(grid: FeatureGrid, levels: IntArray, weights: FloatArray) -> FeatureGrid:
    """Replace the level fractions by those of a segment, so that it is centered on its own rows."""
    totals = np.bincount(levels[levels >= 0], weights[levels >= 0], len(grid))
    return replace(grid, level_fractions=totals / totals.sum()) if totals.any() else grid


def _flag_points_within_range(is_occupied: BoolArray) -> BoolArray:
    """Flag the grid points from the first to the last interval that contains rows."""
    is_within_range = np.zeros(len(is_occupied) + 1, bool)
    if len(intervals := np.flatnonzero(is_occupied)):
        is_within_range[intervals[0] : intervals[-1] + 2] = True
    return is_within_range


def _mask_points(curve: Curve, is_undefined: BoolArray) -> Curve:
    def apply_mask(values: FloatArray) -> FloatArray:
        return np.where(is_undefined[:, None], np.nan, values)

    curve = replace(curve, values=apply_mask(curve.values))
    if curve.low is None or curve.high is None:
        return curve
    return replace(curve, low=apply_mask(curve.low), high=apply_mask(curve.high))
