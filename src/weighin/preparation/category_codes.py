"""Detect the numeric columns that contain category codes, which have no order."""

from dataclasses import replace

import numpy as np

from weighin.core.arrays import Array, BoolArray, FloatArray
from weighin.core.errors import WeighinError
from weighin.core.process_settings import suppress_warnings
from weighin.data.features import FeatureSet
from weighin.data.row_batch import RowBatch
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.data.table import Table
from weighin.evaluation.perturbations import IntegrationPath
from weighin.models.binding import bind_model
from weighin.models.capabilities import SupportsEmbeddings
from weighin.models.configuration import ConfiguredModel
from weighin.preparation.context import AnalysisContext

_MAX_SAMPLE_ROW_COUNT = 2000
_PROBE_ROW_COUNT = 64
_FRACTIONAL_OFFSETS = (0.125, 0.25)  # both truncate and round to the same integer
_MIN_CHANGED_ROW_FRACTION = 0.7


def detect_category_codes(context: AnalysisContext) -> FeatureSet:
    """Mark the columns that the caller listed, an encoder knows, or the model uses as indices."""
    model, adapter = context.model, context.model.adapter
    code_columns = set(model.features.category_code_columns)
    may_have_lookups = adapter.is_neural and model.structure.network is None
    if context.ensemble_members:
        for member in context.ensemble_members:
            code_columns |= member.get_cached(detect_category_codes).category_code_columns
    elif may_have_lookups or adapter.preprocessing.categories:
        code_columns |= _probe_integer_columns(context, may_have_lookups)
    return replace(model.features, category_code_columns=frozenset(code_columns))


def _probe_integer_columns(context: AnalysisContext, may_have_lookups: bool) -> set[int]:
    features, adapter = context.model.features, context.model.adapter
    table = context.draw_subsample("codes", _MAX_SAMPLE_ROW_COUNT).to_table()
    values = table.to_float_matrix()
    if may_have_lookups and not (values % 1).any(axis=0).all():
        values[:, _flag_differentiable_columns(context, table)] = np.nan
    encoder_categories = [set(array.tolist()) for array in adapter.preprocessing.categories]
    # A binary column needs no marking, unless it may be the input of an embedding.
    min_value_count = 2 if adapter.get_capability(SupportsEmbeddings) else 3
    code_columns = set(features.category_code_columns)
    for columns in map(list, features.columns):
        feature_values = values[:, columns]
        distinct_values = set(np.unique(feature_values).tolist())
        if len(distinct_values) < min_value_count or (feature_values % 1).any():
            continue
        is_encoded = len(columns) == 1 and any(
            distinct_values <= categories for categories in encoder_categories
        )
        is_candidate = (is_encoded or may_have_lookups) and not code_columns.issuperset(columns)
        if is_candidate and _is_step_function(context, table, columns):
            code_columns.update(columns)
    return code_columns


def _flag_differentiable_columns(context: AnalysisContext, table: Table) -> BoolArray:
    """A column with a nonzero gradient is continuous, and one backward pass tests them all."""
    backend = context.backend.fold_backends[0]
    if backend.model.precomputed_steps or not backend.has_exact_gradients:
        return np.zeros(table.column_count, bool)
    rows = select_evenly_spaced_rows(len(table), _PROBE_ROW_COUNT)
    path = IntegrationPath.from_points(backend.model.encode(table, rows).to_float_matrix())
    evaluator = backend.load_batch(RowBatch.from_rows(table, rows), context.output_spec.link)
    gradients = evaluator.compute_gradients(path, table.to_float_matrix().std(axis=0))
    return np.asarray(np.nan_to_num(gradients).any(axis=(0, 1)))


def _is_step_function(context: AnalysisContext, table: Table, columns: list[int]) -> bool:
    """Test whether the model is constant, or fails, between codes but differs across codes."""
    adapter = replace(context.model.adapter, structure=context.model.structure)
    model = bind_model(ConfiguredModel(adapter, context.model.settings), table, context.features)
    values, rows = table.to_float_matrix(), select_evenly_spaced_rows(len(table), _PROBE_ROW_COUNT)
    probe_table = table.take(rows)

    def predict(column_values: FloatArray) -> Array:
        points = values[rows]
        points[:, columns] = column_values
        encoded = model.encode(probe_table.with_float_values(points), np.arange(len(rows)))
        return np.array(model.predict(encoded))

    codes = values[rows][:, columns]
    predictions = predict(codes)
    try:
        with suppress_warnings():  # about unknown categories
            first, second = (predict(codes + offset) for offset in _FRACTIONAL_OFFSETS)
    except WeighinError:
        return True
    if not np.array_equal(first, second):
        return False
    distinct_codes = np.unique(values[:, columns])
    next_codes = distinct_codes[(np.searchsorted(distinct_codes, codes) + 1) % len(distinct_codes)]
    is_changed = (predict(next_codes) != predictions).reshape(len(rows), -1).any(axis=1)
    return bool(is_changed.mean() > _MIN_CHANGED_ROW_FRACTION)
