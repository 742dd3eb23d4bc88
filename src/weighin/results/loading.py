"""Load results from JSON files. `writers/json.py` writes them."""

import json
from collections.abc import Callable
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from cattrs import Converter
from cattrs.gen import make_dict_structure_fn

from weighin.core.arrays import BoolArray, FloatArray
from weighin.core.errors import WeighinError, wrap_errors
from weighin.core.notes import Note, NoteKind
from weighin.results.records.base import Record
from weighin.results.records.effects import GridPoints
from weighin.results.types.attributions import Attributions
from weighin.results.types.effects import Effects
from weighin.results.types.importance import Difference, Importance
from weighin.results.types.report import Report
from weighin.results.writers.json import FORMAT_NAME, FORMAT_VERSION, JsonObject

# The types that a file may contain at the top level. Field annotations determine the nested ones.
_RESULT_TYPES: dict[str, type[Record]] = {
    result_type.json_type: result_type
    for result_type in (Importance, Difference, Effects, Attributions, Report)
}
# Version 1 files may lack the "warnings" key. Their warnings contain one of these phrases.
_VERSION_1_WARNING_PHRASES = (
    "the target away",
    "no better than a constant",
    "No intervals or verdicts",
)


def load(path: str | PathLike[str]) -> Any:
    """Load a result that this release or an earlier one saved as JSON.

    Parameters
    ----------
    path : str or path-like
        The .json file.

    Returns
    -------
    Importance, Report, Effects, Attributions or Difference
        Everything that the file contains. It equals a result saved with `include_rows=True`.

    Examples
    --------
    >>> import weighin as wi
    >>> model = wi.Network.from_weights([[[3.0, 1.0], [-1.0, 1.0]], [1.0, 3.0]])
    >>> wi.olden(model).save("olden.json")
    >>> wi.load("olden.json") == wi.olden(model)
    True
    """
    with wrap_errors(f"Cannot read {path} as a saved weighin result", code="unreadable_result"):
        document = json.loads(Path(path).expanduser().read_bytes())
        _check_format(document, path)
        if document["version"] == 1:
            document = _upgrade_version_1(document)
        result = _create_converter().structure(document, _RESULT_TYPES[document["type"]])
    object.__setattr__(result, "_is_loaded", True)  # so that saving it again loses no rows
    return result


def _check_format(document: object, path: str | PathLike[str]) -> None:
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise WeighinError(
            f"{path} is not a saved weighin result. To load a model, use load_model.",
            code="not_a_result",
        )
    if document["version"] > FORMAT_VERSION:
        raise WeighinError(
            f"{path} has format version {document['version']}, but this release of weighin reads "
            f"versions up to {FORMAT_VERSION}. Upgrade weighin.",
            code="unsupported_format_version",
        )


def _upgrade_version_1(node: Any) -> Any:
    """Add the "warnings" key to `node` and its descendants. Other new keys have defaults."""
    if isinstance(node, list):
        return [_upgrade_version_1(child) for child in node]
    if not isinstance(node, dict) or "type" not in node:
        return node
    warning_indices = [
        index
        for index, text in enumerate(node.get("notes", ()))
        if any(phrase in text for phrase in _VERSION_1_WARNING_PHRASES)
    ]
    children = {key: _upgrade_version_1(child) for key, child in node.items()}
    return {"warnings": warning_indices} | children


@cache
def _create_converter() -> Converter:
    converter = Converter(detailed_validation=False)
    decoder_by_annotation: dict[object, Callable[[Any, object], object]] = {
        FloatArray: lambda values, _: np.array(values, float),  # parses "nan" and "inf" too
        BoolArray: lambda values, _: np.array(values, bool),
        GridPoints: lambda points, _: tuple(points),
    }
    converter.register_structure_hook_factory(
        decoder_by_annotation.__contains__, decoder_by_annotation.__getitem__
    )
    converter.register_structure_hook(Note, lambda note, _: note)  # see `_decode_notes`
    converter.register_structure_hook_factory(_is_record_type, _create_record_decoder)
    return converter


def _is_record_type(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Record)


def _create_record_decoder(
    record_type: type[Record], converter: Converter
) -> Callable[[JsonObject, object], Record]:
    decode_fields = make_dict_structure_fn(record_type, converter)

    def decode_record(document: JsonObject, _: object) -> Record:
        fields = document | {"notes": _decode_notes(document)}
        if document.get("segments") is not None:
            fields["segments"] = dict(document["segments"])
        return decode_fields(fields, record_type)

    return decode_record


def _decode_notes(document: JsonObject) -> list[Note]:
    texts = document.get("notes", ())
    codes = document.get("note_codes") or [""] * len(texts)
    warning_indices = document.get("warnings", ())
    return [
        Note(text, code=code, kind=NoteKind.WARNING if index in warning_indices else NoteKind.NOTE)
        for index, (text, code) in enumerate(zip(texts, codes, strict=True))
    ]
