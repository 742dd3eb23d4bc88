"""Select the rows and columns of a raw table that a saved model takes, for the command."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from weighin.core.arrays import BoolArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note
from weighin.data.columns import build_column_mismatch_error
from weighin.io.tables.column_types import infer_column_types
from weighin.io.tables.raw_table import RawTable
from weighin.io.tables.reading import read_table
from weighin.models.base import ModelAdapter
from weighin.results.records.formatting import format_count
from weighin.workflows.model_columns import convert_model_columns


@dataclass(frozen=True, eq=False)
class ModelData:
    X: pd.DataFrame
    y: pd.DataFrame | None
    row_mask: BoolArray  # selects the rows of `X` from the raw table
    notes: tuple[Note, ...]


def select_model_data(
    table: RawTable,
    adapter: ModelAdapter,
    target_names: Sequence[str],
    features: Sequence[str] | None,
    drop: Sequence[str] | None,
    reserved_names: Sequence[str],
    rows_path: str | None,
) -> ModelData:
    """`reserved_names` are columns that other options use, and `rows_path` selects the rows."""
    names = select_input_columns(table, adapter, features, drop, [*target_names, *reserved_names])
    frame, type_notes = convert_model_columns(table, adapter, names, target_names)
    row_mask, row_notes = _select_rows(table, frame[list(target_names)], rows_path)
    notes = [*table.notes, *type_notes, *row_notes]
    frame = frame[row_mask]
    X, model_names = frame[names], adapter.inputs.column_names
    if model_names and (features is None if table.has_header else len(names) == len(model_names)):
        X = X.set_axis(model_names, axis=1)
    if not (model_names and table.has_header):
        consumer = "preprocessor" if adapter.preprocessing.steps else "model"
        numbered_names = format_list((f"{i} {name}" for i, name in enumerate(names, 1)), 40)
        text = f"The {consumer}'s inputs are, in order: {numbered_names}."
        notes.append(Note(text, code="input_order"))
    return ModelData(X, frame[list(target_names)] if target_names else None, row_mask, tuple(notes))


def select_input_columns(
    table: RawTable,
    adapter: ModelAdapter,
    features: Sequence[str] | None,
    drop: Sequence[str] | None,
    reserved_names: Sequence[str],
) -> list[str]:
    """Return the table's names of the model's inputs, in the model's order."""
    names = table.select_columns(features, drop, reserved_names)
    model_names = adapter.inputs.column_names
    if features is None and model_names:
        matches = _match_column_names(model_names, names)
        if None not in matches:
            return [str(name) for name in matches]
        if table.has_header:
            to_model_name = dict(zip(matches, model_names, strict=True))
            actual_names = [to_model_name.get(name, name) for name in names]
            raise build_column_mismatch_error(model_names, actual_names, allow_extra=True)
    input_count = _get_input_count(adapter)
    if input_count not in (None, len(names)):
        raise WeighinError(
            f"The model takes {input_count} inputs, but the table has {len(names)} "
            f"({format_list(names, 30)}). List the model's inputs in order with --features, or "
            "pass its encoder with --preprocess.",
            code="column_count_mismatch",
        )
    return names


def has_fewer_inputs(adapter: ModelAdapter, column_names: Sequence[str]) -> bool:
    return (_get_input_count(adapter) or len(column_names)) < len(column_names)


def _match_column_names(model_names: Sequence[str], table_names: list[str]) -> list[str | None]:
    """Match exactly, or else ignoring case and surrounding whitespace."""
    lookup = {name.strip().casefold(): name for name in table_names}
    lookup |= {name: name for name in table_names}
    return [lookup.get(name, lookup.get(name.strip().casefold())) for name in model_names]


def _get_input_count(adapter: ModelAdapter) -> int | None:
    if adapter.preprocessing.steps:
        return None
    shape, structure = adapter.inputs.row_shape, adapter.structure
    if not shape and structure.network and not structure.input_mapping:
        shape = tuple(structure.network.widths[:1])
    return shape[0] if shape and len(shape) == 1 else None


def _select_rows(
    table: RawTable, targets: pd.DataFrame, rows_path: str | None
) -> tuple[BoolArray, list[Note]]:
    row_count = len(targets)
    if rows_path is None:
        row_mask = np.ones(row_count, bool)
        text = f"All {row_count:,} rows are used. To use a held-out set only, list it with --rows."
        notes = [Note(text, code="all_rows_used")]
    else:
        row_mask = _read_row_mask(table, rows_path)
        text = f"The {row_mask.sum():,} of {row_count:,} rows that --rows lists are used."
        notes = [Note(text, code="listed_rows_used")]
    is_unlabeled = row_mask & targets.isna().any(axis=1).to_numpy()
    if is_unlabeled.any():
        text = f"The analysis excludes {format_count(is_unlabeled.sum(), 'row')} without a target."
        notes.append(Note(text, code="missing_target_rows"))
    return row_mask & ~is_unlabeled, notes


def _read_row_mask(table: RawTable, path: str) -> BoolArray:
    """Read a file of zero-based row indices, a Boolean mask, or key columns of `table`."""
    selection = read_table(path)
    key_names = [name for name in selection.column_names if name in table.column_names]
    if key_names and selection.has_header:
        return _match_rows_by_key(table, selection, key_names, path)
    row_count, column_count = len(table.frame), len(selection.column_names)
    texts = selection.frame.iloc[:, -1].astype(str).str.lower().replace({"true": "1", "false": "0"})
    values = pd.to_numeric(texts, errors="coerce").to_numpy(float)
    if len(values) == row_count and np.isin(values, (0, 1)).all():
        return np.asarray(values == 1)
    is_invalid = ~np.isin(values, np.arange(row_count))
    if column_count > 2 or is_invalid.any():
        content = f"{column_count} columns" if column_count > 2 else repr(texts[is_invalid].iloc[0])
        raise WeighinError(
            f"{path} contains {content}; expected row indices from 0 to {row_count - 1}, or a "
            "column of the table (such as an identifier column) with its header.",
            code="invalid_row_selection",
        )
    return np.isin(np.arange(row_count), values)


def _match_rows_by_key(
    table: RawTable, selection: RawTable, key_names: list[str], path: str
) -> BoolArray:
    # Parsing both together gives equal keys the same type.
    raw_keys = pd.concat([table.frame[key_names], selection.frame[key_names]], ignore_index=True)
    key_table = replace(table, frame=raw_keys.astype(str), is_typed=False, na_values={})
    keys, _ = infer_column_types(key_table, key_names, parse_dates=False)
    hashes = pd.util.hash_pandas_object(keys, index=False).to_numpy()
    table_hashes, selected_hashes = np.split(hashes, [len(table.frame)])
    is_unmatched = ~np.isin(selected_hashes, table_hashes)
    if is_unmatched.any():
        raise WeighinError(
            f"Row {selection.frame.index[is_unmatched][0]} of {path} matches no row of the table "
            f"in {format_list(key_names)}.",
            code="unmatched_row",
        )
    return np.isin(table_hashes, selected_hashes)
