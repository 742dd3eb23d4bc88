"""Bind a model to the features of a table, and decide which preprocessing steps run only once."""

from functools import partial

import numpy as np

from weighin.data.columns import find_column_indices, reorder_columns
from weighin.data.features import FeatureSet
from weighin.data.table import Table
from weighin.models.base import ModelAdapter
from weighin.models.bound_model import BoundModel
from weighin.models.configuration import ConfiguredModel
from weighin.models.padding import Padding
from weighin.models.preprocessing import EncodingCache, EncodingPlan, encode_table
from weighin.models.separability import find_separable_encoding

_MAX_CACHED_ELEMENT_COUNT = 2**22


def bind_model(
    model: ConfiguredModel,
    table: Table,
    features: FeatureSet,
    *,
    precompute: bool = False,
    padding: Padding | None = None,
) -> BoundModel:
    """Bind `model` without verifying it.

    With `precompute`, the longest prefix of its preprocessing steps that keeps the features
    separate runs once, instead of once for every perturbation.
    """
    adapter = model.adapter
    encoding = _plan_column_order(adapter, table, features)
    if precompute and not table.is_sparse:  # the separability test would make the table dense
        encoding = _precompute_steps(encoding, adapter, table, features)
    return BoundModel(
        adapter=adapter,
        features=features,
        settings=model.settings,
        encoding=encoding,
        structure=adapter.structure,
        padding=padding,
        notes=adapter.notes,
    )


def _plan_column_order(adapter: ModelAdapter, table: Table, features: FeatureSet) -> EncodingPlan:
    """Return a plan whose only precomputed step, if any, puts the columns in the model's order."""
    names, steps = adapter.inputs.column_names, adapter.preprocessing.steps
    column_to_feature, needs_reordering = features.column_to_feature, False
    if names and len(table.inputs) == 1:
        # Reject mismatched columns before any expensive work.
        reorder_columns(names, table.take(np.arange(1)).to_model_input())
        order = find_column_indices(names, table.values.columns) if table.is_frame else None
        if order is not None:
            column_to_feature = column_to_feature[order]
        uses_names = bool(table.is_frame or steps or adapter.inputs.accepts_frames)
        needs_reordering = uses_names and order != list(range(table.column_count))
    return EncodingPlan(
        precomputed_steps=(partial(reorder_columns, names),) if names and needs_reordering else (),
        remaining_steps=steps,
        column_to_feature=column_to_feature,
    )


def _precompute_steps(
    plan: EncodingPlan, adapter: ModelAdapter, table: Table, features: FeatureSet
) -> EncodingPlan:
    source_columns = adapter.preprocessing.source_columns
    # With too few columns, the separability test reports the error of the step.
    if source_columns is not None and (source_columns < len(plan.column_to_feature)).all():
        steps = plan.precomputed_steps + plan.remaining_steps
        is_small = len(table) * len(source_columns) <= _MAX_CACHED_ELEMENT_COUNT
        return EncodingPlan(
            precomputed_steps=steps,
            column_to_feature=plan.column_to_feature[source_columns],
            cache=EncodingCache(table, encode_table(steps, table)) if is_small else None,
        )
    for step_count in range(len(plan.remaining_steps), 0, -1):
        steps = plan.precomputed_steps + plan.remaining_steps[:step_count]
        separable = find_separable_encoding(partial(encode_table, steps), table, features)
        if separable is not None:
            return EncodingPlan(
                precomputed_steps=steps,
                remaining_steps=plan.remaining_steps[step_count:],
                column_to_feature=separable.column_to_feature,
                cache=None
                if separable.encoded is None
                else EncodingCache(table, separable.encoded),
            )
    return plan
