"""Truncate names to a display width, in which a CJK character occupies two columns."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, takewhile

from rich.cells import cell_len

from weighin.results.records.formatting import escape_control_characters


def truncate_middle(text: object, width: int) -> str:
    """Replace the middle of `text` with an ellipsis, because names often differ only at the end."""
    escaped = escape_control_characters(text)
    if cell_len(escaped) <= width:
        return escaped
    suffix_width = width // 3
    prefix = _take_prefix(escaped, width - 1 - suffix_width)
    suffix = _take_prefix(escaped[::-1], suffix_width)[::-1]
    return f"{prefix}…{suffix}"


def truncate_uniquely(names: Sequence[str], width: int) -> list[str]:
    """Truncate `names` so that each retains the part where it differs from the others."""
    names = [escape_control_characters(name) for name in names]
    labels = [truncate_middle(name, width) for name in names]
    for duplicate in _find_duplicates(labels):
        indices = [index for index, label in enumerate(labels) if label == duplicate]
        common_prefix = _find_common_prefix([names[index] for index in indices])
        difference_start = max(common_prefix.rfind(" ") + 1, len(common_prefix) - width // 4)
        prefix_width = width // 3
        for index in indices:
            prefix = _take_prefix(names[index], prefix_width)
            suffix = _truncate_end(names[index][difference_start:], width - prefix_width - 1)
            labels[index] = f"{prefix}…{suffix}"
    return _number_duplicates(labels, width)


def _number_duplicates(labels: list[str], width: int) -> list[str]:
    duplicates = set(_find_duplicates(labels))
    numbered_labels = []
    for number, label in enumerate(labels, 1):
        suffix = f" #{number}" if label in duplicates else ""
        numbered_labels.append(_truncate_end(label, width - len(suffix)) + suffix)
    return numbered_labels


def _find_duplicates(labels: list[str]) -> list[str]:
    return [label for label, count in Counter(labels).items() if count > 1]


def _find_common_prefix(names: list[str]) -> str:
    character_sets = map(set, zip(*names, strict=False))
    common_sets = takewhile(lambda characters: len(characters) == 1, character_sets)
    return "".join(characters.pop() for characters in common_sets)


def _take_prefix(text: str, width: int) -> str:
    cumulative_widths = accumulate(map(cell_len, text))
    return text[: sum(prefix_width <= width for prefix_width in cumulative_widths)]


def _truncate_end(text: str, width: int) -> str:
    return text if cell_len(text) <= width else f"{_take_prefix(text, width - 1)}…"
