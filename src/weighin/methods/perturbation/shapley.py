"""Shapley values of individual predictions, with features removed marginally."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.partial_results import attach_partial_result, pop_partial_statistics
from weighin.core.prediction_meter import get_meter
from weighin.core.seeding import RandomState
from weighin.data.row_batch import RowBatch
from weighin.methods.diagnostics import note_assumed_output_kind
from weighin.methods.perturbation.shapley_accumulators import ShapleyAccumulator
from weighin.methods.perturbation.shapley_jobs import SHAPLEY_BATCH_ROW_COUNT
from weighin.methods.perturbation.shapley_rows import (
    BACKGROUND_ROW_COUNT,
    draw_background,
    get_feature_values,
    prepare_explained_rows,
)
from weighin.methods.perturbation.shapley_sampling import ShapleySampler, count_min_predictions
from weighin.methods.result_builder import build_importance, build_segmented_importance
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
from weighin.preparation.public import public_api
from weighin.results.types.attributions import Attributions
from weighin.results.types.importance import Importance

_MIN_REPORT_ROW_COUNT = 32
_REPORT_ROW_COUNT = 1000


@public_api
def shapley(
    model: ModelLike,
    X: InputData,
    *,
    background: InputData | None = None,
    budget: int | None = None,
    timeout: float | None = None,
    tolerance: float | None = None,
    top_k: int | None = None,
    sample_weight: RowValues | None = None,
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
) -> Attributions:
    """Compute Shapley values, which sum to each row's prediction minus the background's mean.

    Parameters
    ----------
    X : array, frame, tensor, or list or dict of those
        The rows to explain, or a single row if there is a `background`. A Dask collection is loaded
        into memory, because the result is larger than the input.
    background : like X, optional
        The rows from which a removed feature takes its values, or a single row. Named columns and
        inputs are matched to those of `X` by name. The default is 100 rows of `X`, at evenly
        spaced quantiles of the prediction.
    tolerance : float, default 0.02
        The root-mean-square Monte Carlo error, relative to the root mean square of the values. If
        it is cheaper, every subset of features is evaluated instead, which gives exact values.
    top_k : int, optional
        Sampling also stops when the `top_k` greatest mean absolute values are separated from the
        others.
    sample_weight : array-like, optional
        A weight for each row of `X`. It applies to the default background and to `importance()`.
    by : str or array-like, optional
        A column name, or a label for each row of `X`. `importance()` then has `segments`.

    Returns
    -------
    Attributions
        With `values` of shape (rows, features); ``base + values.sum(1)`` equals `predictions`.

    Examples
    --------
    >>> import numpy as np, weighin as wi
    >>> model = wi.Network.from_weights([[2.0, -1.0, 0.0]])
    >>> wi.shapley(model, [3.0, 1.0, 5.0], background=np.zeros((1, 3))).values.tolist()
    [[6.0, -1.0, 0.0]]
    """
    options = Options.from_arguments(locals())
    return compute_attributions(*prepare_explained_rows(model, X, background, options))


def count_min_predictions_shapley(context: AnalysisContext) -> int:
    """Bound the cost of the smallest estimate of `attribute_rows`."""
    row_count = min(len(context.sample), _MIN_REPORT_ROW_COUNT)
    return count_min_predictions(context, row_count, BACKGROUND_ROW_COUNT)


def estimate_shapley(context: AnalysisContext) -> Importance:
    return attribute_rows(context).importance()


def attribute_rows(context: AnalysisContext, row_indices: IntArray | None = None) -> Attributions:
    """Explain rows of the sample; by default, a random subset small enough for a report."""
    if row_indices is None:
        row_indices = np.sort(context.draw_subsample("shapley", _REPORT_ROW_COUNT).row_indices)
    require_predictions(count_min_predictions_shapley(context))
    background_indices = draw_background(context, len(row_indices))
    row_count = bisect_right(
        range(1, len(row_indices) + 1),
        get_meter().remaining_predictions,
        key=lambda count: count_min_predictions(context, count, len(background_indices)),
    )
    if row_count == len(row_indices):
        return compute_attributions(context, row_indices, background_indices)
    message = (
        f"Shapley values cover {row_count:,} random rows of {len(row_indices):,}. Increase "
        f"{format_option('budget')} to explain more."
    )
    row_indices = np.sort(context.create_rng("shapley").permutation(row_indices)[:row_count])
    notes = [Note(message, code="budget_exhausted")]
    return compute_attributions(context, row_indices, background_indices, notes)


def compute_attributions(
    context: AnalysisContext,
    row_indices: IntArray,
    background_indices: IntArray,
    notes: Sequence[Note] = (),
) -> Attributions:
    """Explain rows of the sample's table against other rows of it."""
    rows, background_count = context.select_rows(row_indices), len(background_indices)
    require_predictions(count_min_predictions(context, len(rows), background_count))

    def build_partial_result(error: BaseException) -> Attributions | None:
        if (statistics := pop_partial_statistics(error)) is None:
            return None
        batches = rows.split(SHAPLEY_BATCH_ROW_COUNT)
        completed = rows.with_row_arrays(
            [batches[index].row_arrays for index in statistics.batches]
        )
        return _build_attributions(context, completed, statistics, background_count, notes)

    with attach_partial_result(build_partial_result):
        sampler = ShapleySampler(context, rows, background_indices)
        statistics, sampling_notes = sampler.accumulate_values()
    return _build_attributions(
        context, rows, statistics, background_count, [*notes, *sampling_notes]
    )


def _build_attributions(
    context: AnalysisContext,
    rows: RowBatch,
    statistics: ShapleyAccumulator,
    background_count: int,
    sampling_notes: Sequence[Note],
) -> Attributions:
    estimates = statistics.concatenate()
    values, errors = estimates.values.swapaxes(1, 2), np.sqrt(estimates.variances).swapaxes(1, 2)
    output_names = context.output_spec.get_output_names(values.shape[2])
    outputs = 0 if len(output_names) == 1 else slice(None)
    feature_values, levels = get_feature_values(context, rows)
    notes = (*sampling_notes, *note_assumed_output_kind(context))
    needs_summary = context.segments is not None or (rows.weights is not None and len(rows) > 1)
    return Attributions(
        features=context.features.names,
        values=values[..., outputs],
        standard_errors=errors[..., outputs],
        base=estimates.base[..., outputs],
        predictions=estimates.predictions[..., outputs],
        data=feature_values,
        levels=levels,
        rows=tuple(rows.row_indices.tolist()),
        outputs=output_names,
        is_probability=context.output_spec.is_classification,
        scale=context.output_spec.scale_name,
        background_rows=background_count,
        probes=context.features.probes,
        lags=context.features.lag_count,
        notes=(*context.notes, *notes),
        summary=_summarize(context, rows, values, output_names, notes) if needs_summary else None,
    )


def _summarize(
    context: AnalysisContext,
    rows: RowBatch,
    values: FloatArray,
    output_names: tuple[str, ...],
    notes: tuple[Note, ...],
) -> Importance:
    """Compute weighted mean absolute values. `values` has shape (rows, features, outputs)."""
    masks = np.array([np.ones(len(rows), bool), *rows.segment_masks])
    weights = masks * rows.effective_weights
    sums, total_weights = np.tensordot(weights, np.abs(values), 1), weights.sum(axis=1)

    def build_segment(index: int) -> Importance:
        by_output = sums[index] / (total_weights[index] or np.nan)
        return build_importance(
            context,
            "shapley",
            by_output.mean(axis=1),
            notes,
            by_output=by_output,
            outputs=output_names,
            rows=len(rows),
            scale=context.output_spec.scale_name,
        )

    return build_segmented_importance(context, build_segment, masks.sum(axis=1), total_weights)
