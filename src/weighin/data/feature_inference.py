"""Inference of the features of a table from its layout and the caller's options."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from weighin.core.arrays import IntArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.data.features import (
    ColumnSelection,
    FeatureGroups,
    FeatureSet,
    create_column_features,
)
from weighin.data.one_hot import find_one_hot_blocks
from weighin.data.table import InputSpec, Table

_MAX_LISTED_NAME_COUNT = 6


def infer_features(
    table: Table,
    names: Sequence[str] | None = None,
    groups: FeatureGroups | None = None,
    feature_axis: int = 2,
    lags: bool = False,
    categorical: ColumnSelection = None,
) -> FeatureSet:
    """Return one feature per column or sequence variable, then apply `lags` and `groups`.

    One-hot blocks outside `groups` are merged too. An empty `groups` disables that.
    """
    features = _infer_variables(table, feature_axis).with_names(names)
    features = features.with_category_codes(categorical)
    if lags:
        features = _split_by_lag(features)
    grouped_features = features.with_groups(groups or {})
    has_one_feature_per_column = len(features) == table.column_count and not lags
    if not has_one_feature_per_column or (groups is not None and not groups):
        return grouped_features
    return _merge_one_hot_blocks(table, features.names, grouped_features, groups or {})


def build_column_grid(input_spec: InputSpec, start: int, feature_axis: int) -> IntArray:
    """Return the column indices of an input, with shape (variable_count, step_count).

    `start` is the index of the input's first column in the table.
    """
    column_indices = start + np.arange(input_spec.column_count).reshape(input_spec.shape)
    if column_indices.ndim < 2:
        return column_indices.reshape(-1, 1)
    return column_indices if feature_axis == 1 else column_indices.T


def _merge_one_hot_blocks(
    table: Table, column_names: tuple[str, ...], features: FeatureSet, groups: FeatureGroups
) -> FeatureSet:
    grouped_columns = {
        column for name in groups for column in features.columns[features.names.index(str(name))]
    }
    reserved_names = {*column_names, *features.names}
    blocks = find_one_hot_blocks(table, column_names, grouped_columns, reserved_names)
    if not blocks:
        return features
    one_hot_groups = {
        name: [column_names[column] for column in columns] for name, columns in blocks.items()
    }
    notes = tuple(
        Note(
            f"The columns {format_list(members, _MAX_LISTED_NAME_COUNT)} appear to be one-hot "
            f"encoded, so they are treated jointly as the feature {name!r}. "
            f"{format_option('feature_groups')} overrides this.",
            code="one_hot_merged",
        )
        for name, members in one_hot_groups.items()
    )
    return replace(features.with_groups(one_hot_groups), notes=notes)


def _infer_variables(table: Table, feature_axis: int) -> FeatureSet:
    if table.is_frame:
        return create_column_features(table.column_names, table.column_count)
    names: list[str] = []
    columns: list[tuple[int, ...]] = []
    notes: list[Note] = []
    step_counts = {spec.shape[2 - feature_axis] for spec in table.inputs if len(spec.shape) == 2}
    name_counts = Counter(name for spec in table.inputs for name in spec.names or ())
    for spec, input_slice in zip(table.inputs, table.input_slices, strict=True):
        grid = build_column_grid(spec, input_slice.start, feature_axis)
        if spec.dtype == bool and len(spec.shape) == 1 and spec.column_count in step_counts:
            grid = grid.T  # a mask over the time steps is a single feature
        names += _generate_variable_names(spec, len(grid), len(names), name_counts)
        columns += map(tuple, grid.tolist())
        if len(spec.shape) == 2:
            notes.append(
                Note(
                    f"The 3-D input is interpreted as {len(grid)} variables over {grid.shape[1]} "
                    f"steps ({format_option(f'feature_axis={feature_axis}')}).",
                    code="sequence_layout",
                )
            )
    return FeatureSet(tuple(names), tuple(columns), notes=tuple(notes))


def _generate_variable_names(
    spec: InputSpec, variable_count: int, first_index: int, name_counts: Counter[str]
) -> list[str]:
    if spec.names and variable_count == len(spec.names):
        return [f"{name} ({spec.key})" if name_counts[name] > 1 else name for name in spec.names]
    if not isinstance(spec.key, str):
        return [f"x{first_index + index}" for index in range(variable_count)]
    if variable_count > 1:
        return [f"{spec.key}[{index}]" for index in range(variable_count)]
    return [spec.key]


def _split_by_lag(features: FeatureSet) -> FeatureSet:
    step_counts = {len(columns) for columns in features.columns}
    if step_counts == {1}:
        raise WeighinError(
            "lags=True requires 3-D input of shape (rows, steps, variables).",
            code="lags_require_sequences",
        )
    names = tuple(
        f"{name}[t-{len(columns) - 1 - step}]" if len(columns) > 1 else name
        for name, columns in zip(features.names, features.columns, strict=True)
        for step in range(len(columns))
    )
    return replace(
        features,
        names=names,
        columns=tuple((column,) for columns in features.columns for column in columns),
        lag_count=step_counts.pop() if len(step_counts) == 1 else None,
    )
