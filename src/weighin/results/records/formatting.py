"""Format numbers and text consistently across all output formats."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from weighin.core.arrays import FloatArray

NOT_AVAILABLE = "n/a"

_BIDI_CONTROLS_AND_LINE_SEPARATORS = frozenset(
    "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069\u2028\u2029"
)
_CONTROL_AND_SURROGATE_CATEGORIES = ("Cc", "Cs")
_SIGNIFICANT_DIGITS = 3
_FIXED_POINT_EXPONENTS = range(-3, 6)
# A column whose median is this many times smaller than its maximum gets one more decimal.
_EXTRA_DECIMAL_RATIO = 50


def escape_control_characters(text: object) -> str:
    """Escape the characters that could move a terminal's cursor or reverse the text direction."""
    return "".join(
        ascii(character)[1:-1] if _is_control_character(character) else character
        for character in str(text)
    )


def _is_control_character(character: str) -> bool:
    return (
        character in _BIDI_CONTROLS_AND_LINE_SEPARATORS
        or unicodedata.category(character) in _CONTROL_AND_SURROGATE_CATEGORIES
    )


def join_names(names: Sequence[str], max_count: int = 5) -> str:
    """Join `names` as "a, b and c", abbreviating the list after `max_count` names."""
    if len(names) > max_count + 1:
        names = [*names[:max_count], f"{len(names) - max_count} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def format_count(count: int, singular_noun: str) -> str:
    return f"{count:,} {singular_noun}{'' if count == 1 else 's'}"


def format_scale_suffix(scale: str | None) -> str:
    """Return a parenthesis that names the scale of the explained output, if it is known."""
    return f" ({scale} scale)" if scale else ""


def format_number(value: float) -> str:
    """Format `value` to three significant digits, or as an integer from 1,000 to 10 million."""
    if np.isnan(value):
        return NOT_AVAILABLE
    if not value:
        return "0"
    if 10**_SIGNIFICANT_DIGITS <= abs(value) < 1e7:
        return f"{value:,.0f}"
    text = f"{value:#.{_SIGNIFICANT_DIGITS}g}"
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-").rstrip(".")


def format_numbers(values: FloatArray, reference: FloatArray | None = None) -> list[str]:
    """Format `values` with a common exponent and precision.

    The largest magnitude in `reference`, which defaults to `values`, gets three significant digits.
    """
    magnitudes = np.nan_to_num(np.abs(values if reference is None else reference))
    max_magnitude = magnitudes.max(initial=0.0)
    if not max_magnitude:
        return [format_number(value) for value in values]
    max_exponent = int(np.floor(np.log10(max_magnitude)))
    exponent = 0 if max_exponent in _FIXED_POINT_EXPONENTS else 3 * (max_exponent // 3)
    digits = _SIGNIFICANT_DIGITS + int(np.median(magnitudes) < max_magnitude / _EXTRA_DECIMAL_RATIO)
    decimals = max(0, digits - 1 - max_exponent + exponent)
    suffix = f"e{exponent}" if exponent else ""
    return [
        NOT_AVAILABLE if np.isnan(value) else f"{value / 10.0**exponent:z,.{decimals}f}{suffix}"
        for value in values
    ]


def format_signed_numbers(values: FloatArray) -> list[str]:
    """Format `values` as `format_numbers` does, with a plus sign on the positive ones."""
    texts = format_numbers(values)
    return [f"+{text}" if value > 0 else text for text, value in zip(texts, values, strict=True)]


def format_percentages(fractions: FloatArray) -> list[str]:
    return [NOT_AVAILABLE if np.isnan(fraction) else f"{fraction:.1%}" for fraction in fractions]


def format_feature_value(value: float | str) -> str:
    """Format a numeric feature value or a category."""
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.4g}"
