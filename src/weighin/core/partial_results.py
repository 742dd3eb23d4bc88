"""Attach the work that was completed to the exception that interrupted it.

Executors set `partial_statistics`, which estimators convert to the public `partial_result`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from weighin.core.errors import WeighinError
from weighin.core.prediction_meter import LimitReached


def set_partial_statistics(error: BaseException, statistics: object) -> None:
    vars(error)["partial_statistics"] = statistics


def pop_partial_statistics(error: BaseException) -> Any:
    return vars(error).pop("partial_statistics", None)


def get_partial_result(error: BaseException) -> Any:
    return vars(error).get("partial_result")


@contextmanager
def attach_partial_result(build_result: Callable[[BaseException], object]) -> Iterator[None]:
    """If the block raises, set the exception's `partial_result` to `build_result(exception)`."""
    try:
        yield
    except BaseException as error:
        result = None
        with suppress(WeighinError, LimitReached):  # diagnostics may need the model that failed
            result = build_result(error)
        vars(error)["partial_result"] = result
        raise
