"""Divide a call's budget and time among the steps of a report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import isfinite
from typing import Any

from weighin.core.partial_results import attach_partial_result, get_partial_result
from weighin.core.prediction_meter import get_meter
from weighin.preparation.budget import require_predictions
from weighin.preparation.metered_calls import run_metered, run_optional

_RANKING_FRACTION = 0.75


@dataclass(frozen=True)
class Step:
    name: str
    compute: Callable[[], Any]
    # `None` for a step that nobody requested, which is omitted if it does not fit.
    count_min_predictions: Callable[[], int] | None = None
    uses_model: bool = True
    has_partial_result: bool = True


def run_steps(steps: Sequence[Step], results: dict[str, Any]) -> list[str]:
    """Store each step's result, or partial result, in `results`. Return the omitted steps' names.

    The first step gets most of each limit. What a step leaves unused goes to those after it.
    """
    meter, omitted_names = get_meter(), []
    minimums = [0] * len(steps)
    if isfinite(meter.remaining_predictions):
        minimums = [(step.count_min_predictions or int)() for step in steps]
        require_predictions(sum(minimums))
    for index, step in enumerate(steps):
        fraction = _compute_fraction(steps, index)
        spare_count = meter.remaining_predictions - sum(minimums[index:])
        budget = minimums[index] + fraction * spare_count
        timeout = fraction * meter.remaining_seconds
        with attach_partial_result(partial(_store_partial_result, step, results)):
            if step.count_min_predictions or not step.uses_model:
                results[step.name] = run_metered(step.compute, budget, timeout)
            elif outcome := run_optional(step.compute, budget, timeout):
                results[step.name] = outcome.value
            else:
                omitted_names.append(step.name)
    return omitted_names


def _compute_fraction(steps: Sequence[Step], index: int) -> float:
    later_count = sum(step.uses_model for step in steps[index + 1 :])
    if not later_count or not steps[index].uses_model:
        return 1.0
    # An even division would leave little to each of many optional steps, and omit all of them.
    is_optional = steps[index].count_min_predictions is None
    return _RANKING_FRACTION if index == 0 else 1 / (1 + (1 if is_optional else later_count))


def _store_partial_result(step: Step, results: dict[str, Any], error: BaseException) -> None:
    if step.has_partial_result:
        results[step.name] = get_partial_result(error)
