"""Reduce a record to aggregates, so that a saved file discloses no individual row."""

from dataclasses import fields, replace
from typing import Any

from weighin.core.notes import Note
from weighin.results.records.base import Record
from weighin.results.records.effects import EffectsRecord
from weighin.results.records.grid_masking import mask_effects, note_masked_levels
from weighin.results.records.importance import ImportanceRecord
from weighin.results.records.model_fit import ModelFit, bin_model_fit
from weighin.results.records.report import ReportRecord
from weighin.results.records.unit_pooling import pool_single_row_units

# The notes that quote cells, and their replacements.
_TEMPLATE_BY_NOTE_CODE = {
    "detection_limits_substituted": (
        "Values beyond a detection limit in {column} are replaced: by half of a lower limit, or by "
        "an upper limit."
    ),
    "mixed_type_column": "{column} contains numbers and text, so it is treated as categorical.",
    "numeric_dates_parsed": "The numbers in {column} are parsed as dates.",
    "spelling_variants_merged": "Spelling variants in {column} are merged.",
}


def remove_row_data[R: Record](record: R, *, pool_influence: bool) -> R:
    """Return `record` without per-row values, except for Shapley values, which are on request.

    `pool_influence` is for the formats that store influence values. The others only use them.
    """

    def aggregate_value(value: Any) -> Any:
        if isinstance(value, Note):
            return _remove_quoted_cells(value)
        if isinstance(value, tuple):
            return tuple(map(aggregate_value, value))
        if isinstance(value, dict):
            return {key: aggregate_value(element) for key, element in value.items()}
        if isinstance(value, ModelFit):
            return bin_model_fit(value)
        if isinstance(value, Record):
            return remove_row_data(value, pool_influence=pool_influence)
        return value

    if isinstance(record, EffectsRecord):
        masked = mask_effects(record)
        notes = aggregate_value(record.notes) + note_masked_levels(record, masked)
        return replace(masked, notes=notes)
    names = [field.name for field in fields(record) if field.compare]
    aggregated = replace(record, **{name: aggregate_value(getattr(record, name)) for name in names})
    if isinstance(aggregated, ImportanceRecord) and pool_influence:
        return pool_single_row_units(aggregated)
    if isinstance(aggregated, ReportRecord) and aggregated.effects:
        masking_notes = (note for note in aggregated.effects.notes if note.code == "levels_masked")
        notes = (
            *aggregated.notes,
            *(note for note in masking_notes if note not in aggregated.notes),
        )
        return replace(aggregated, notes=notes)
    return aggregated


def _remove_quoted_cells(note: Note) -> Note:
    if note.code not in _TEMPLATE_BY_NOTE_CODE:
        return note
    column = "a column" if note.column is None else note.column
    text = _TEMPLATE_BY_NOTE_CODE[note.code].format(column=column)
    return Note(text, code=note.code, kind=note.kind, column=note.column)
