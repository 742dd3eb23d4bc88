"""Rules that decide, between rounds, which features need more samples."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Protocol

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.prediction_meter import get_meter
from weighin.execution.jobs import Round


class StoppingRule[S](Protocol):
    """A rule may use Monte Carlo error and cost. Stopping on a p-value would invalidate it."""

    def plan_next_round(self, statistics: S, completed_round: Round) -> Round | None:
        """Return the next round with its active features, or `None` to stop."""

    def estimate_progress(self, statistics: S) -> float:
        """Estimate the completed fraction of the work."""


@dataclass(frozen=True)
class ConvergenceRule[S]:
    """Stop when the Monte Carlo error reaches `tolerance`, or the cost reaches `max_cost`."""

    get_error: Callable[[S], float]
    tolerance: float
    get_cost: Callable[[S], float]
    max_cost: float
    min_cost: float = 0  # below this, the error estimate is unreliable
    round_prediction_count: int = 0  # a round starts only if the budget has this many left
    is_sufficient: Callable[[S], bool] = lambda statistics: False  # at any error

    def has_converged(self, statistics: S) -> bool:
        return self.get_cost(statistics) >= self.min_cost and (
            self.get_error(statistics) <= self.tolerance or self.is_sufficient(statistics)
        )

    def plan_next_round(self, statistics: S, completed_round: Round) -> Round | None:
        is_exhausted = (
            self.get_cost(statistics) >= self.max_cost
            or get_meter().remaining_predictions < self.round_prediction_count
        )
        return (
            None
            if is_exhausted or self.has_converged(statistics)
            else Round(completed_round.index + 1)
        )

    def estimate_progress(self, statistics: S) -> float:
        # The error decreases with the square root of the sample count.
        by_error = (self.tolerance / (self.get_error(statistics) or 1)) ** 2
        return min(1.0, max(self.get_cost(statistics) / self.max_cost, by_error))


class PredictionRate:
    """Measures the predictions per second from its creation, to plan for the meter's deadline."""

    def __init__(self) -> None:
        self._meter = get_meter()
        self._start_count, self._start_time = self._meter.count, time.perf_counter()

    def estimate_predictions_until_deadline(self) -> float:
        """Return infinity without a deadline, or before the first prediction."""
        count = self._meter.count - self._start_count
        seconds = time.perf_counter() - self._start_time
        return max(self._meter.remaining_seconds, 0) * count / seconds if count else inf


def is_top_k_decided(low: FloatArray, high: FloatArray, top_k: int | None) -> bool:
    """Return whether `top_k` of the intervals lie above all the others."""
    if top_k is None:
        return False
    order = np.argsort(-low)
    return bool(low[order[:top_k]].min() > high[order[top_k:]].max(initial=-inf))
