"""The interface of metrics.

`y_true` and `predictions` have shape (row_count, output_count), and `weights` (row_count,).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from weighin.core.arrays import Array, DeviceArray, FloatArray

type TermFunction = Callable[[FloatArray, FloatArray, FloatArray | None], FloatArray]
type ScoreFunction = Callable[[FloatArray, FloatArray, FloatArray | None], float | Array]


@dataclass(frozen=True, eq=False, kw_only=True)
class Metric(ABC):
    name: str
    higher_is_better: bool = False
    min_class_count: int = 0  # true or predicted rows of each class that an interval requires
    is_discrete: bool = False  # it changes only if a decision or a rank does
    uses_ranks_only: bool = False  # so `min_class_count` applies to the true classes only

    @property
    def loss_sign(self) -> float:
        """The sign of a change for the worse."""
        return -1.0 if self.higher_is_better else 1.0

    @property
    def is_row_mean(self) -> bool:
        """Whether the metric is a mean of terms that each depend on one row only."""
        return False

    @property
    def requires_host(self) -> bool:
        """Whether the arguments must be NumPy arrays."""
        return True

    @property
    def is_default_log_loss(self) -> bool:
        return False

    @property
    def is_minimized_by_median(self) -> bool:
        return False

    @abstractmethod
    def evaluate(
        self, y_true: FloatArray, predictions: FloatArray, weights: FloatArray | None
    ) -> float: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class RowwiseMetric(Metric):
    """A metric that equals the weighted mean of per-row terms.

    If it is not a row mean (R2, F1, AUC), a row's term is the score plus the row's influence on
    it. The terms then have the score's mean and variance, so one interval formula serves all.
    """

    @abstractmethod
    def compute_terms(
        self, y_true: DeviceArray, predictions: DeviceArray, weights: DeviceArray | None
    ) -> DeviceArray:
        """Return terms of shape (row_count, term_count)."""

    def evaluate(
        self, y_true: FloatArray, predictions: FloatArray, weights: FloatArray | None
    ) -> float:
        terms = self.compute_terms(y_true, predictions, weights)
        return float(terms.mean() if weights is None else (weights @ terms).mean() / weights.sum())


@dataclass(frozen=True, eq=False, kw_only=True)
class CustomRowwiseMetric(RowwiseMetric):
    """A row mean whose terms come from a NumPy function."""

    term_function: TermFunction

    @property
    def is_row_mean(self) -> bool:
        return True

    def compute_terms(
        self, y_true: FloatArray, predictions: FloatArray, weights: FloatArray | None
    ) -> FloatArray:
        return self.term_function(y_true, predictions, weights)


@dataclass(frozen=True, eq=False, kw_only=True)
class OpaqueMetric(Metric):
    """A metric that takes whole arrays only, so its interval requires a jackknife."""

    score_function: ScoreFunction

    def evaluate(
        self, y_true: FloatArray, predictions: FloatArray, weights: FloatArray | None
    ) -> float:
        if weights is not None and not weights.all():
            row_mask = weights > 0
            y_true, predictions, weights = (
                y_true[row_mask],
                predictions[row_mask],
                weights[row_mask],
            )
        if weights is not None and (weights == weights[0]).all():
            weights = None  # so that a function without `sample_weight` works with `groups`
        return float(np.asarray(self.score_function(y_true, predictions, weights)).item())
