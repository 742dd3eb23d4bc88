"""Messages that accompany a result."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Self


class NoteKind(StrEnum):
    NOTE = "note"
    WARNING = "warning"  # the result is misleading without it


class Note(str):
    """A message with a severity and a machine-readable code.

    Attributes
    ----------
    code : str
        Identifies the message, such as ``"no_intervals"``. Empty in a result that was saved
        without codes.
    kind : {"note", "warning"}
        A warning is a note without which the result would be misleading.
    column : hashable or None
        The name of the column that the note refers to, if there is exactly one.
    """

    code: str
    kind: NoteKind
    column: object

    def __new__(
        cls, text: str, *, code: str = "", kind: NoteKind = NoteKind.NOTE, column: object = None
    ) -> Self:
        note = super().__new__(cls, text)
        note.code, note.kind, note.column = code, kind, column
        return note

    def with_prefix(self, prefix: str) -> Self:
        return type(self)(prefix + self, code=self.code, kind=self.kind, column=self.column)


def create_warning(text: str, *, code: str, column: object = None) -> Note:
    return Note(text, code=code, kind=NoteKind.WARNING, column=column)


def filter_warnings(notes: Iterable[Note]) -> list[Note]:
    return [note for note in notes if note.kind == NoteKind.WARNING]
