"""A table with named columns whose types have not been inferred yet."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import pandas as pd

from weighin.core.errors import WeighinError, build_unknown_value_error, format_list
from weighin.core.notes import Note


@dataclass(frozen=True, eq=False)
class RawTable:
    frame: pd.DataFrame  # indexed by the 1-based row number in the file
    decimal_mark: str | None = "."  # applies to columns in which both marks parse equally well
    has_header: bool = True
    notes: tuple[Note, ...] = ()
    row_label_column: str | None = None  # excluded from the features unless it is requested
    is_typed: bool = False  # whether the source declares the type of each column
    na_values: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by column name

    @property
    def column_names(self) -> list[str]:
        return list(self.frame.columns)

    def has_column(self, name: str) -> bool:
        return bool(self._match_ignoring_case(name))

    def find_column(self, key: object, role: str = "column") -> str:
        """Return the column name for `key`, a case-insensitive name or a 1-based position.

        Negative positions count from the end. `role` describes the column in error messages.
        """
        names = self.column_names
        if str(key) in names:
            return str(key)
        text = str(key).strip()
        matches = self._match_ignoring_case(text)
        if len(matches) > 1:
            raise WeighinError(
                f"The {role} {key!r} matches several columns: {format_list(matches)}. Pass the "
                "exact name.",
                code="ambiguous_column",
            )
        if matches:
            return matches[0]
        if text.removeprefix("-").isdecimal() and 0 < abs(int(text)) <= len(names):
            position = int(text)
            return names[position - 1 if position > 0 else position]
        raise build_unknown_value_error(role, key, names)

    def select_columns(
        self,
        features: Iterable[object] | None,
        drop: Iterable[object] | None,
        reserved: Iterable[str],
    ) -> list[str]:
        """Return the columns in `features`, in that order, without those in `drop`.

        If `features` is `None`, select every column except `reserved` and the row labels.
        """
        excluded: set[str | None] = set(self._find_columns(drop or ()))
        if features is None:
            excluded |= {*reserved, self.row_label_column}
            candidates = self.column_names
        else:
            candidates = list(dict.fromkeys(self._find_columns(features)))
        return [name for name in candidates if name not in excluded]

    def _match_ignoring_case(self, name: str) -> list[str]:
        folded_name = name.strip().casefold()
        return [column for column in self.column_names if column.strip().casefold() == folded_name]

    def _find_columns(self, keys: Iterable[object]) -> list[str]:
        """Resolve `keys`, splitting at commas each string that is not itself a column name."""
        names = []
        for key in [keys] if isinstance(keys, str) else keys:
            parts: Iterable[object] = [key]
            if isinstance(key, str) and key not in self.column_names:
                parts = key.split(",")
            names += [self.find_column(part) for part in parts if part != ""]
        return names


def deduplicate_names(names: list[str]) -> tuple[list[str], tuple[Note, ...]]:
    """Append " (2)", " (3)" and so on to repeated `names`, with a note for each renamed column."""
    original_names = set(names)
    occurrence_counts: Counter[str] = Counter()
    unique_names, notes = [], []
    for name in names:
        occurrence_counts[name] += 1
        if occurrence_counts[name] == 1:
            unique_names.append(name)
            continue
        while (new_name := f"{name} ({occurrence_counts[name]})") in original_names:
            occurrence_counts[name] += 1
        unique_names.append(new_name)
        notes.append(
            Note(
                f"The column name {name!r} is duplicated; a later occurrence is renamed to "
                f"{new_name!r}.",
                code="duplicate_column_renamed",
            )
        )
    return unique_names, tuple(notes)
