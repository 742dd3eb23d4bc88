"""Format option names for messages, as Python keywords or as command-line flags."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

_active_flags: ContextVar[Mapping[str, str] | None] = ContextVar("flags", default=None)


def format_option(keyword: str) -> str:
    """Translate `name`, `name=` or `name=value` to the syntax of the active interface."""
    flags = _active_flags.get()
    if flags is None:
        return keyword
    name, _, value = keyword.partition("=")
    if keyword in flags:
        return flags[keyword]
    if name in flags:
        return " ".join([flags[name], value.strip("'")]).strip()
    return f"{keyword} (in Python)" if name.isidentifier() else keyword


@contextmanager
def use_flag_names(flags: Mapping[str, str] | None) -> Iterator[None]:
    """Make `format_option` use `flags`, which maps `name` or `name=value` to a flag."""
    token = _active_flags.set(flags)
    try:
        yield
    finally:
        _active_flags.reset(token)


def bind_flag_names[R](function: Callable[..., R]) -> Callable[..., R]:
    """Wrap `function` so that it keeps the active flag names in another thread or process."""
    return partial(_call_with_flags, _active_flags.get(), function)


def _call_with_flags[R](
    flags: Mapping[str, str] | None, function: Callable[..., R], *arguments: Any
) -> R:
    with use_flag_names(flags):
        return function(*arguments)
