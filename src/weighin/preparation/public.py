"""The decorator of public functions, which checks option names and meters the call."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

from weighin.core.errors import UnknownOptionError, build_unknown_value_error
from weighin.preparation.metered_calls import run_metered
from weighin.preparation.option_table import OPTION_SPECS

_PARAMETERS_SECTION = re.compile(r"(?<=Parameters\n----------\n)(?:.+\n?)*")
_PARAMETER_ENTRY = re.compile(r"^(?P<name>\w+) : .*\n(?: .*\n)*", re.MULTILINE)


def public_api[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    parameter_names = list(inspect.signature(function).parameters)

    @wraps(function)
    def call_with_known_options(*arguments: P.args, **keywords: P.kwargs) -> R:
        for name in keywords:
            if name not in parameter_names:
                error = build_unknown_value_error("option", name, parameter_names)
                raise UnknownOptionError(str(error), code=error.code)
        limits: dict[str, Any] = {name: keywords.get(name) for name in ("budget", "timeout")}
        for name, value in limits.items():
            if value is not None and (validate := OPTION_SPECS[name].validator):
                validate(value)
        return run_metered(lambda: function(*arguments, **keywords), **limits)

    return document_parameters(call_with_known_options)


def document_parameters[C: Callable[..., Any]](function: C) -> C:
    """Fill the `Parameters` section in signature order. Entries that it has take precedence."""
    if docstring := inspect.getdoc(function):  # `python -OO` removes docstrings
        section = "".join(_PARAMETERS_SECTION.findall(f"{docstring}\n"))
        entries = {match["name"]: match[0] for match in _PARAMETER_ENTRY.finditer(section)}
        completed_section = "".join(
            entries.get(name) or OPTION_SPECS[name].format_docstring_entry()
            for name in inspect.signature(function).parameters
            if not name.startswith("_")
        )
        function.__doc__ = _PARAMETERS_SECTION.sub(lambda match: completed_section, docstring)
    return function
