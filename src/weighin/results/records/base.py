"""The base class of all records."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import ClassVar

import numpy as np

from weighin.core.notes import Note


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """A frozen dataclass with read-only arrays and equality by value, where NaN equals NaN."""

    json_type: ClassVar[str]  # the value of the "type" key in saved files

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if isinstance(value, np.ndarray):
                value = value.copy()
                value.flags.writeable = False
            elif name == "notes":
                value = tuple(
                    note if isinstance(note, Note) else Note(note, code="") for note in value
                )
            object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            _are_equal(getattr(self, field.name), getattr(other, field.name))
            for field in fields(self)
            if field.compare
        )


def _are_equal(left: object, right: object) -> bool:
    if isinstance(left, Record):
        return left == right
    if isinstance(left, np.ndarray | float) and isinstance(right, np.ndarray | float):
        return bool(np.array_equal(left, right, equal_nan=True))
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        return left.keys() == right.keys() and all(
            _are_equal(left[key], right[key]) for key in left
        )
    if isinstance(left, tuple) and isinstance(right, tuple):
        return len(left) == len(right) and all(map(_are_equal, left, right))
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        return False
    return bool(left == right)
