"""The checks of the rows that every method passes: duplicates, serial dependence and leakage."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from weighin.core.arrays import Array, IntArray
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.data.features import FeatureSet
from weighin.data.numeric_view import encode_block, iter_columns
from weighin.data.row_batch import RowBatch
from weighin.data.sampling_units import draw_sampling_units
from weighin.data.table import Table
from weighin.metrics.output_spec import OutputSpec
from weighin.preparation.options import Options
from weighin.preparation.prepared_model import PreparedModel
from weighin.preparation.time_blocks import group_by_time_block
from weighin.preparation.window_order import recover_window_order
from weighin.stats.duplicates import find_duplicate_groups, note_duplicate_rows
from weighin.stats.leakage import LeakageCheck
from weighin.stats.serial_dependence import has_overlapping_windows, is_serially_dependent

_RUN_COUNT, _RUN_LENGTH = 8, 512  # of the consecutive rows that are tested in a large table
_MAX_SERIAL_COLUMN_COUNT = 512
_MAX_SERIAL_TARGET_COUNT = 4


@dataclass(frozen=True, eq=False)
class RowDependence:
    """The dependence that was detected. Each array has one element per row of the table."""

    duplicate_groups: IntArray | None
    times: IntArray | None  # equal for duplicate rows
    notes: tuple[Note, ...]


def detect_row_dependence(table: Table, targets: Array, options: Options) -> RowDependence:
    """`targets` is numeric, in table order, and of shape (row_count, output_count)."""
    groups, times, notes = None, None, []
    if options.should_detect("groups"):
        groups = find_duplicate_groups(lambda: chain(targets.T, iter_columns(table)))
    if groups is not None:
        consequence = (
            "Identical rows count as one observation, and stay in one fold. If they are "
            f"independent, pass {format_option('groups=False')}."
        )
        notes.append(note_duplicate_rows(groups, consequence))
    if options.should_detect("time"):
        times = _detect_times(table, targets, groups)
    if times is not None:
        text = (
            "The rows are dependent, as in a time series, so contiguous time blocks count as "
            f"observations. If they are independent, pass {format_option('time=False')}."
        )
        notes.append(Note(text, code="time_series"))
    return RowDependence(groups, times, tuple(notes))


def group_dependent_rows(prepared: PreparedModel) -> PreparedModel:
    """Make the sampling units of a trained model's rows independent."""
    sample, options = prepared.sample, prepared.options
    if not (options.should_detect("groups") or options.should_detect("time")):
        return prepared
    targets = np.empty_like(sample.y_true)
    targets[sample.row_indices] = sample.y_true
    dependence = detect_row_dependence(sample.table, targets, options)
    if dependence.times is not None:
        link = (prepared.objective or prepared.output_spec).link
        sample, _ = group_by_time_block(
            sample, dependence.times, prepared.backend, link, options.seed
        )
    elif dependence.duplicate_groups is not None:
        groups = dependence.duplicate_groups[sample.row_indices]
        units = draw_sampling_units(len(sample), groups, options.seed)
        sample = replace(sample, groups=groups, sampling_units=units)
    else:
        return prepared
    apply_groups = partial(replace, groups=sample.groups, sampling_units=sample.sampling_units)
    members = tuple(
        replace(member, sample=apply_groups(member.sample)) for member in prepared.ensemble_members
    )
    notes = prepared.notes + dependence.notes
    return replace(prepared, sample=sample, ensemble_members=members, notes=notes)


def add_leakage_warnings(prepared: PreparedModel) -> PreparedModel:
    if prepared.objective is None:
        return prepared
    warnings = detect_leakage(prepared.sample, prepared.objective.output_spec, prepared.features)
    return replace(prepared, notes=(*prepared.notes, *warnings)) if warnings else prepared


def detect_leakage(sample: RowBatch, spec: OutputSpec, features: FeatureSet) -> list[Note]:
    """Check a single target against tabular input. A sequence may contain the target's past."""
    sample, is_classification = sample.drop_zero_weights(), spec.target_type.has_exclusive_classes
    table, y_true = sample.table, sample.y_true
    is_sequence = spec.step_count > 1 or any(len(input_.shape) > 1 for input_ in table.inputs)
    if is_sequence or not (is_classification or y_true.shape[1] == 1):
        return []
    targets: Array = y_true[:, 0]
    if is_classification:
        targets = y_true.argmax(axis=1) if y_true.shape[1] > 1 else (targets > 0.5).astype(int)
    return LeakageCheck(
        table=table,
        column_names=[features.names[index] for index in features.column_to_feature],
        row_indices=sample.row_indices,
        targets=targets,
        is_classification=is_classification,
    ).create_warnings()


def _detect_times(
    table: Table, targets: Array, duplicate_groups: IntArray | None
) -> IntArray | None:
    """Return each row's position in time, if the rows are serially dependent."""
    rows = codes = np.arange(len(table))
    if duplicate_groups is not None:
        rows, codes = np.unique(duplicate_groups, return_index=True)[1], duplicate_groups
    tested_rows = _select_consecutive_runs(rows)
    features = encode_block(table, tested_rows, slice(0, _MAX_SERIAL_COLUMN_COUNT))
    if is_serially_dependent(features, targets[tested_rows, :_MAX_SERIAL_TARGET_COUNT].T):
        return codes
    if (order := recover_window_order(table, rows)) is None:
        return None
    # The first column is no evidence, because the order was chosen to match it.
    columns = slice(1, _MAX_SERIAL_COLUMN_COUNT)
    features = encode_block(table, _select_consecutive_runs(rows[order]), columns)
    return np.argsort(order)[codes] if has_overlapping_windows(features) else None


def _select_consecutive_runs(rows: IntArray) -> IntArray:
    if len(rows) <= _RUN_COUNT * _RUN_LENGTH:
        return rows
    starts = np.linspace(0, len(rows) - _RUN_LENGTH, _RUN_COUNT).astype(int)
    return np.asarray(rows[(starts[:, None] + np.arange(_RUN_LENGTH)).ravel()])
