"""Encode records as JSON, in the format that docs/results.md specifies."""

import json
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from weighin.core.notes import Note, NoteKind
from weighin.results.records.base import Record
from weighin.results.records.importance import ImportanceRecord

FORMAT_NAME = "weighin"
FORMAT_VERSION = 2

type JsonObject = dict[str, Any]


def render_json(record: Record) -> str:
    document = {"format": FORMAT_NAME, "version": FORMAT_VERSION, **_encode_record(record)}
    return json.dumps(document, allow_nan=False, default=_encode_unsupported_value) + "\n"


def _encode_record(record: Record) -> JsonObject:
    names = (field.name for field in fields(record) if field.name != "models")
    values = {name: getattr(record, name) for name in names}
    if values.get("segments") is not None:  # labels need not be strings, so they cannot be keys
        values["segments"] = list(values["segments"].items())
    return {
        "type": record.json_type,
        **{name: _encode_value(value) for name, value in values.items()},
        **_encode_note_metadata(values.get("notes", ())),
        **(_encode_derived_values(record) if isinstance(record, ImportanceRecord) else {}),
    }


def _encode_derived_values(result: ImportanceRecord) -> JsonObject:
    """Describe `values` for other programs. `load` ignores these keys."""
    named_values = result.compute_named_values().items()
    return {"meaning": result.meaning} | {
        name: _encode_value(array) for name, array in named_values
    }


def _encode_note_metadata(notes: Sequence[Note]) -> JsonObject:
    metadata: JsonObject = {}
    if indices := [index for index, note in enumerate(notes) if note.kind == NoteKind.WARNING]:
        metadata["warnings"] = indices
    if any(note.code for note in notes):
        metadata["note_codes"] = [note.code for note in notes]
    return metadata


def _encode_value(value: object) -> object:
    if isinstance(value, Record):
        return _encode_record(value)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_encode_value(element) for element in value]
    return str(value) if isinstance(value, float) and not np.isfinite(value) else value


def _encode_unsupported_value(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)
