"""Run a computation under a prediction meter, and record the count in its result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from weighin.core.errors import WeighinError
from weighin.core.notes import create_warning
from weighin.core.option_names import format_option
from weighin.core.partial_results import (
    attach_partial_result,
    get_partial_result,
    pop_partial_statistics,
)
from weighin.core.prediction_meter import BudgetExhausted, DeadlinePassed, open_meter

_PARTIAL_WARNING = create_warning(
    "This is a partial result, because the computation was interrupted.", code="partial_result"
)


@dataclass(frozen=True)
class Completed[R]:
    value: R


def run_metered[R](
    compute: Callable[[], R], budget: float | None = None, timeout: float | None = None
) -> R:
    """Return `compute()` with `n_predictions`. Any exception gets a `partial_result` attribute."""
    with open_meter(budget, timeout) as meter:
        try:
            result: R = _with_prediction_count(compute(), meter.count)
        except BaseException as error:
            pop_partial_statistics(error)
            raised = _build_budget_error() if isinstance(error, BudgetExhausted) else error
            partial_result = _mark_as_partial(get_partial_result(error))
            vars(raised)["partial_result"] = _with_prediction_count(partial_result, meter.count)
            if raised is error:
                raise
            raise raised from None
    return result


def run_optional[R](compute: Callable[[], R], budget: float, timeout: float) -> Completed[R] | None:
    """Like `run_metered`, but return `None` if no estimate fits within the limits."""
    if timeout <= 0:
        return None
    try:
        with open_meter(is_interruptible=True):
            return Completed(run_metered(compute, budget, timeout))
    except DeadlinePassed:
        return None
    except WeighinError as error:
        if error.code != "budget_too_small":
            raise
        return None


def transform_result[R](compute: Callable[[], R], transform: Callable[[R], R]) -> R:
    """Return `transform(compute())`, and also transform the partial result of an exception."""

    def transform_partial_result(error: BaseException) -> R | None:
        result = get_partial_result(error)
        return None if result is None else transform(result)

    with attach_partial_result(transform_partial_result):
        result = compute()
    return transform(result)


def _with_prediction_count(result: Any, count: int) -> Any:
    if not hasattr(result, "n_predictions"):
        return result
    changes = {"n_predictions": int(count)}
    if summary := getattr(result, "summary", None):  # `Attributions.importance()` returns it
        changes["summary"] = _with_prediction_count(summary, count)
    return replace(result, **changes)


def _mark_as_partial(result: Any) -> Any:
    if result is None or _PARTIAL_WARNING in result.notes:
        return result
    return replace(result, notes=(_PARTIAL_WARNING, *result.notes))


def _build_budget_error() -> WeighinError:
    return WeighinError(
        f"The {format_option('budget')} was exhausted before the estimate was complete. "
        "Increase it.",
        code="budget_too_small",
    )
