"""Validation of scalar arguments."""

from collections.abc import Collection
from numbers import Integral, Real

from weighin.core.errors import WeighinError, build_unknown_value_error
from weighin.core.option_names import format_option


def check_choice(category: str, value: object, allowed: Collection[object]) -> None:
    """Raise `WeighinError` with the code `unknown_<category>` unless `value` is in `allowed`."""
    if value not in list(allowed):
        raise build_unknown_value_error(category, value, allowed)


def check_integer(name: str, value: object, minimum: int = 1, maximum: int | None = None) -> int:
    """Return `value` as an `int` if it is an integer within the inclusive bounds."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        integer = int(value)
        if integer >= minimum and (maximum is None or integer <= maximum):
            return integer
    bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum:,}"
    raise WeighinError(
        f"{format_option(name)} must be an integer {bounds}; got {value!r}.", code="invalid_integer"
    )


def check_non_negative(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= 0:
        raise WeighinError(
            f"{format_option(name)} must be a non-negative number; got {value!r}.",
            code=f"invalid_{name}",
        )
