"""The exception that weighin raises for invalid input, and helpers that format its messages."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from typing import Any

_MAX_CAUSE_LENGTH = 300


class WeighinError(ValueError):
    """An invalid model, dataset or option, which the caller can correct.

    Attributes
    ----------
    code : str
        Identifies the cause, such as ``"unknown_column"``. Test this rather than the message,
        whose wording may change.
    """

    def __init__(self, message: str, *, code: str = "invalid_input") -> None:
        super().__init__(message)
        self.code = code


class UnknownOptionError(WeighinError, TypeError):
    """An unexpected keyword argument, for which Python itself raises `TypeError`."""


def format_list(items: Iterable[object], max_count: int = 12) -> str:
    """Join `items` with commas, truncating the list after `max_count` items."""
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def build_unknown_value_error(
    category: str, value: object, allowed: Collection[object]
) -> WeighinError:
    """Return the error for a `value` outside `allowed`, with the code `unknown_<category>`."""
    matches = get_close_matches(str(value), [str(item) for item in allowed], n=1)
    hint = f"Did you mean {matches[0]!r}? " if matches else ""
    return WeighinError(
        f"Unknown {category} {value!r}. {hint}Valid values: {format_list(allowed, 20)}.",
        code=f"unknown_{category.replace(' ', '_')}",
    )


def import_optional(module_name: str, purpose: str, packages: str | None = None) -> Any:
    """Import an optional dependency, or raise `WeighinError` with its install command."""
    try:
        return import_module(module_name)
    except ImportError as error:
        raise WeighinError(
            f"{purpose} requires a package that is not installed ({error}). "
            f"Install it with: pip install {packages or module_name}",
            code="missing_dependency",
        ) from error


@contextmanager
def wrap_errors(prefix: str, *, code: str) -> Iterator[None]:
    """Convert an exception from user or library code to a one-line `WeighinError`."""
    try:
        yield
    except (WeighinError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH]
        raise WeighinError(f"{prefix} ({type(error).__name__}: {cause})", code=code) from error
