"""The rows that Shapley values explain, their background, and their raw feature values."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.errors import WeighinError
from weighin.core.prediction_meter import get_meter
from weighin.core.validation import check_choice
from weighin.data.background import align_background
from weighin.data.conversion import (
    has_numeric_dtype,
    is_dask_collection,
    to_float_array,
    to_row_vector,
)
from weighin.data.row_batch import RowBatch
from weighin.methods.perturbation.effects_grids import format_level
from weighin.methods.perturbation.prediction_strata import order_by_prediction, select_quantiles
from weighin.methods.perturbation.shapley_jobs import bound_coarse_predictions
from weighin.methods.perturbation.shapley_sampling import count_min_predictions
from weighin.models.base import ModelAdapter
from weighin.models.datasets import is_dataset, load_dataset
from weighin.models.dispatch import adapt_model
from weighin.preparation.argument_types import InputData, ModelLike
from weighin.preparation.category_codes import detect_category_codes
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_unscored_context
from weighin.preparation.row_alignment import build_alignment_error, find_index_permutation

BACKGROUND_ROW_COUNT = 100
_MAX_CANDIDATE_COUNT = 1000
_CANDIDATE_BUDGET_FRACTION = 0.1


class ExplainedRows(NamedTuple):
    context: AnalysisContext
    row_indices: IntArray  # in the table of the context's sample
    background_indices: IntArray


def prepare_explained_rows(
    model: ModelLike, X: InputData, background: InputData | None, options: Options
) -> ExplainedRows:
    """Prepare one context whose table contains both `X` and the background."""
    if is_dask_collection(X):
        X, options = _load_dask_rows(X, options)
    if background is None:
        if getattr(X, "ndim", 2) == 1 or getattr(X, "shape", ())[:1] == (1,):
            raise WeighinError(
                "A single row requires background, the rows to compare it with.",
                code="missing_background",
            )
        bound = partial(bound_coarse_predictions, BACKGROUND_ROW_COUNT)
        context = prepare_unscored_context(model, X, options, bound_row_predictions=bound)
        background_indices = draw_background(context, context.row_count)
        return ExplainedRows(context, np.arange(context.row_count), background_indices)
    adapter = adapt_model(model[0] if isinstance(model, list | tuple) and model else model)
    names = adapter.inputs.column_names or options.feature_names
    table, background_table = align_background(
        _load_rows(X, adapter), _load_rows(background, adapter), names
    )
    if not len(table) or not len(background_table):
        raise WeighinError("X and background must each have at least one row.", code="too_few_rows")
    options = _extend_row_options(options, X, len(table), len(background_table))
    context = prepare_unscored_context(
        model,
        table.concatenate(background_table),
        options,
        bound_row_predictions=lambda _: bound_coarse_predictions(len(background_table), table),
    )
    background_indices = len(table) + np.arange(len(background_table))
    return ExplainedRows(context, np.arange(len(table)), background_indices)


def draw_background(context: AnalysisContext, explained_row_count: int) -> IntArray:
    """Draw rows at evenly spaced quantiles of the prediction, if the budget allows predicting."""
    reserved_count = count_min_predictions(context, explained_row_count, BACKGROUND_ROW_COUNT)
    spare_count = (get_meter().remaining_predictions - reserved_count) / context.backend.model_count
    candidate_count = np.clip(
        _CANDIDATE_BUDGET_FRACTION * spare_count, BACKGROUND_ROW_COUNT, _MAX_CANDIDATE_COUNT
    )
    candidates = _draw_candidates(context, int(candidate_count))
    if len(candidates) <= BACKGROUND_ROW_COUNT:
        return candidates.row_indices
    order = order_by_prediction(context.predict(candidates))
    quantiles = _draw_even_quantiles(context.create_rng("strata"), BACKGROUND_ROW_COUNT)
    return np.asarray(candidates.row_indices[select_quantiles(order, None, quantiles)])


def _draw_candidates(context: AnalysisContext, row_count: int) -> RowBatch:
    """Draw rows of the sample, in proportion to their weights."""
    sample = context.sample
    if sample.weights is None:
        return context.draw_subsample("background", row_count)
    # Systematic resampling: a row's count differs from its expectation by less than 1.
    quantiles = _draw_even_quantiles(context.create_rng("background"), row_count)
    positions = select_quantiles(np.arange(len(sample)), sample.weights, quantiles)
    return replace(sample.take(positions), folds=None)


def _draw_even_quantiles(rng: np.random.Generator, count: int) -> FloatArray:
    return (rng.random() + np.arange(count)) / count


def get_feature_values(
    context: AnalysisContext, rows: RowBatch
) -> tuple[FloatArray, tuple[tuple[str, ...], ...]]:
    """Return values of shape (rows, features), and the levels that categorical ones index."""
    table = rows.to_table()
    code_columns = context.get_cached(detect_category_codes).category_code_columns
    values = np.full((len(rows), len(context.features)), np.nan)
    all_levels: list[tuple[str, ...]] = []
    for feature_index, column_indices in enumerate(context.features.columns):
        columns, levels = [table.get_column(index) for index in column_indices], ()
        is_numeric = columns[0].dtype.kind in "iuf" and column_indices[0] not in code_columns
        if len(columns) == 1 and is_numeric:
            values[:, feature_index] = to_float_array(columns[0])
        elif (labels := _get_level_labels(columns)) is not None:
            values[:, feature_index], levels = pd.factorize(
                labels.astype(object).fillna("(missing)")
            )
        all_levels.append(tuple(levels))
    return values, tuple(all_levels)


def _get_level_labels(columns: list[pd.Series]) -> pd.Series | None:
    """Label each row of a categorical column or a one-hot block; `None` for other groups."""
    if len(columns) == 1:
        return columns[0].map(format_level)
    if not all(has_numeric_dtype(column) and column.isin((0, 1)).all() for column in columns):
        return None
    names = [str(column.name or index) for index, column in enumerate(columns)]
    indicators = pd.concat(columns, axis=1, keys=names)
    return indicators.idxmax(axis=1).where(indicators.any(axis=1), "(none)")


def _load_dask_rows(X: InputData, options: Options) -> tuple[InputData, Options]:
    """Compute `X` and its per-row options. As elsewhere, `sample_weight` may name a column."""
    X, weights, by = (
        value.compute() if is_dask_collection(value) else value
        for value in (X, options.sample_weight, options.by)
    )
    if isinstance(weights, str):
        check_choice("sample_weight column", weights, list(getattr(X, "columns", ())))
        X, weights = X.drop(columns=weights), X[weights]
    return X, replace(options, sample_weight=weights, by=by)


def _load_rows(source: InputData, adapter: ModelAdapter) -> InputData:
    if is_dask_collection(source):
        return source.compute()
    if is_dataset(source):
        return load_dataset(source, None, adapter, needs_targets=False).X
    return source


def _extend_row_options(
    options: Options, X: InputData, row_count: int, background_count: int
) -> Options:
    """Pad the per-row options for the background rows, whose values no statistic uses."""
    padded: dict[str, Any] = {}
    for name in ("sample_weight", "by"):
        values = getattr(options, name)
        if values is None or isinstance(values, str):
            continue
        if find_index_permutation(X, values) is not None:
            raise build_alignment_error(name)
        column = pd.Series(
            to_row_vector(name, values, row_count), name=getattr(values, "name", None)
        )
        # Repeating the rows leaves the set of segment labels unchanged.
        positions = np.arange(row_count + background_count) % row_count
        padded[name] = column.infer_objects().iloc[positions].reset_index(drop=True)
    return replace(options, **padded)
