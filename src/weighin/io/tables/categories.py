"""Normalize category labels, and merge spelling variants of the same category."""

import re
from unicodedata import normalize

import numpy as np
import pandas as pd

from weighin.core.arrays import BoolArray, IntArray
from weighin.core.errors import format_list
from weighin.core.notes import Note
from weighin.io.tables.number_formats import MISSING_TEXT_MARKERS

_MIN_WORD_LENGTH = 4  # shorter codes may differ only in letter case, such as AA and Aa
_SHORT_WORD_PAIRS = ({"yes", "no"}, {"y", "n"}, {"m", "f"}, {"t", "f"}, {"on", "off"})
_GENOTYPE_PATTERN = re.compile(r"(?:([a-z])\1)+")
_MAX_TYPO_COUNT = 2
_MAX_TYPO_FRACTION = 0.02
_MIN_FREQUENCY_RATIO = 5  # of the correct spelling to a typo


def normalize_label(label: object) -> str:
    """Return a key that is equal for spelling variants of `label`."""
    key = " ".join(normalize("NFKC", str(label)).casefold().replace("’", "'").split())
    return key.removesuffix(".") if key[:-1].isalpha() else key


def detect_missing_labels(cells: pd.Series) -> BoolArray:
    """Return a mask of the missing-value markers. Among codes such as EU, NA is a code too."""
    is_missing = cells.isin(MISSING_TEXT_MARKERS)
    labels = cells[~is_missing]
    if labels.str.fullmatch("[A-Z]{2}").any() or (
        len(labels) > 1 and labels.str.fullmatch("[A-Z]{2,5}").all()
    ):
        is_missing &= cells != "NA"
    return np.asarray(is_missing.to_numpy(bool))


def merge_spelling_variants(cells: pd.Series, counts: IntArray, notes: list[Note]) -> pd.Series:
    """Map each of the unique `cells` to its category, appending to `notes` if any are merged.

    `counts` is the number of rows with each cell. A variant maps to the most frequent spelling.
    """
    frame = pd.DataFrame({"cell": cells.to_numpy(object), "count": counts})
    frame["key"] = frame.cell.map(normalize_label).mask(detect_missing_labels(cells), "")
    non_missing = frame[frame.key != ""].sort_values("count", ascending=False, kind="stable")
    column_keys = set(non_missing.key)
    categories = frame.cell.where(frame.key != "")
    merge_descriptions = []
    for key, variants in non_missing[non_missing.key.duplicated(keep=False)].groupby("key"):
        spellings = variants.cell.map(_normalize_typography)
        if spellings.nunique() > 1 and _is_single_category(
            key, variants["count"].groupby(spellings).sum(), column_keys
        ):
            merge_descriptions += [
                f"{spelling!r} into {variants.cell.iloc[0]!r}"
                for spelling in spellings.unique()[1:]
            ]
            spellings = variants.key
        categories[variants.index] = variants.cell.groupby(spellings).transform("first")
    if merge_descriptions:
        notes.append(
            Note(
                f"Spelling variants in {cells.name} are merged: "
                f"{format_list(merge_descriptions, 6)}.",
                code="spelling_variants_merged",
                column=cells.name,
            )
        )
    return categories.astype(object)


def _normalize_typography(label: str) -> str:
    """Normalize the Unicode form, apostrophes and whitespace of `label`, but not its case."""
    return " ".join(normalize("NFKC", label).replace("’", "'").split())


def _is_single_category(key: str, spelling_counts: pd.Series, column_keys: set[str]) -> bool:
    """Return whether the spellings of `key`, which differ in letter case, denote one category."""
    spellings = [spelling.removesuffix(".") for spelling in spelling_counts.index]
    if len(set(spellings)) == 1:
        return True
    if len(column_keys) == 1 or _GENOTYPE_PATTERN.fullmatch(key):
        return False
    min_count, max_count = spelling_counts.min(), spelling_counts.max()
    is_rare_typo = (
        len(spelling_counts) == 2
        and min_count <= max(_MAX_TYPO_COUNT, _MAX_TYPO_FRACTION * max_count)
        and max_count >= _MIN_FREQUENCY_RATIO * min_count
    )
    is_word = len(key) >= _MIN_WORD_LENGTH or any(
        key in pair and pair <= column_keys for pair in _SHORT_WORD_PAIRS
    )
    return bool(is_rare_typo or (is_word and all(map(_has_conventional_case, spellings))))


def _has_conventional_case(text: str) -> bool:
    return text in (text.lower(), text.upper(), text.title(), text.capitalize())
