"""Collect the per-row arguments in a `RowBatch`."""

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, FloatArray, IntArray
from weighin.core.errors import WeighinError
from weighin.core.seeding import create_rng
from weighin.core.validation import check_choice
from weighin.data.conversion import to_row_vector
from weighin.data.features import FeatureSet
from weighin.data.row_batch import RowBatch
from weighin.data.sampling_units import draw_sampling_units, validate_sample_weight
from weighin.data.segments import Segments
from weighin.data.table import Table
from weighin.preparation.argument_types import RowValues
from weighin.preparation.options import Options
from weighin.preparation.time_blocks import encode_time_blocks


def build_row_batch(
    table: Table,
    y_true: FloatArray | None,
    options: Options,
    folds: IntArray | None = None,
    segments: Segments | None = None,
) -> RowBatch:
    """Return all rows of `table` in random order."""
    row_count = len(table)
    row_indices = create_rng(options.seed, "rows").permutation(row_count)

    def reorder(values: Array | None) -> Array | None:
        return None if values is None else values[row_indices]

    groups = options.compute_group_codes(row_count)
    if groups is not None and options.time is not None:
        groups = encode_time_blocks(groups)
    groups = reorder(groups)
    return RowBatch(
        table,
        row_indices,
        draw_sampling_units(row_count, groups, options.seed),
        np.empty((row_count, 0)) if y_true is None else y_true.take(row_indices, axis=0),
        weights=reorder(validate_sample_weight(options.sample_weight, row_count)),
        groups=groups,
        folds=reorder(folds),
        segments=reorder(_encode_segments(table, options.by, segments)),
        segment_count=0 if segments is None else len(segments),
    )


def find_segments(table: Table, features: FeatureSet, by: RowValues) -> Segments | None:
    if by is None:
        return None
    if not isinstance(by, str):
        return Segments.from_values(_to_label_series(by, len(table)))
    names = table.column_names or features.names
    check_choice("column", by, names)
    index = names.index(by)
    columns = (index,) if table.is_frame else features.columns[index]
    if len(columns) > 1:
        raise WeighinError(
            f"by={by!r} names a feature with several columns. Pass one label per row instead.",
            code="multi_column_segments",
        )
    return Segments.from_values(table.get_column(columns[0]).rename(by), columns[0])


def _encode_segments(table: Table, by: RowValues, segments: Segments | None) -> IntArray | None:
    if segments is None:
        return None
    if segments.column_index is not None:
        return segments.encode(table.get_column(segments.column_index))
    return segments.encode(_to_label_series(by, len(table)))


def _to_label_series(by: RowValues, row_count: int) -> pd.Series:
    values = to_row_vector("by", by, row_count)
    by = by.squeeze(axis=1) if isinstance(by, pd.DataFrame) else by
    return by if isinstance(by, pd.Series) else pd.Series(values).infer_objects()
