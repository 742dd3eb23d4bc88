"""Per-row statistics of Shapley values, which merge over rounds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.stats.accumulators import Accumulator

# The weight of the other rows' moments, in draws. A row's own few draws may miss a rare value.
_POOLED_DRAW_COUNT = 2


@dataclass(frozen=True, eq=False)
class RowEstimates(Accumulator):
    """Per-row estimates from the whole background, summed over rounds."""

    values: FloatArray  # (row, output, feature)
    variances: FloatArray
    base: FloatArray  # (row, output)
    predictions: FloatArray
    round_count: int = 1

    def average(self) -> "RowEstimates":
        """Return the means over rounds, with the variances of those means."""
        count = self.round_count
        return RowEstimates(
            self.values / count,
            self.variances / count**2,
            self.base / count,
            self.predictions / count,
        )


@dataclass(frozen=True, eq=False)
class DrawMoments(Accumulator):
    """Per-row sums over draws, each of which has one random background row."""

    sums: FloatArray  # (row, output, feature)
    squares: FloatArray
    products_with_total: FloatArray  # with the sum of a draw's contributions
    base: FloatArray  # (row, output), summed over rounds
    predictions: FloatArray
    draw_count: int
    round_count: int = 1

    @classmethod
    def from_draws(cls, draws: FloatArray, base: FloatArray, predictions: FloatArray) -> Self:
        """`draws` has shape (row, output, draw, feature)."""
        products = draws * draws.sum(axis=3, keepdims=True)
        moments = (draws.sum(axis=2), (draws**2).sum(axis=2), products.sum(axis=2))
        return cls(*moments, base, predictions, draws.shape[2])

    def average(self) -> RowEstimates:
        """Return the means, using each row's exactly known total as a control variate."""
        base, predictions = self.base / self.round_count, self.predictions / self.round_count
        means = self.sums / self.draw_count
        totals = means.sum(axis=2, keepdims=True)
        variances = self._pool_moments(np.maximum(self.squares - self.sums * means, 0))
        covariances = self._pool_moments(self.products_with_total - self.sums * totals)
        has_variance = variances.any(axis=2, keepdims=True)
        fractions = np.where(has_variance, variances, 1.0)
        fractions /= fractions.sum(axis=2, keepdims=True)
        adjustments = fractions * ((predictions - base)[..., None] - totals)
        total_variances = covariances.sum(axis=2, keepdims=True)
        variances += fractions * (fractions * total_variances - 2 * covariances)
        # If all draws agree, only the adjustment shows that they missed some background rows.
        variances = np.where(
            has_variance, np.maximum(variances, 0) / self.draw_count, adjustments**2
        )
        return RowEstimates(means + adjustments, variances, base, predictions)

    def _pool_moments(self, centered_sums: FloatArray) -> FloatArray:
        pooled = centered_sums.mean(axis=0) / (self.draw_count - 1)
        degrees_of_freedom = self.draw_count - 1 + _POOLED_DRAW_COUNT
        return np.asarray((centered_sums + _POOLED_DRAW_COUNT * pooled) / degrees_of_freedom)


@dataclass(frozen=True, eq=False)
class ShapleyAccumulator(Accumulator):
    batches: dict[int, RowEstimates | DrawMoments]  # by batch index

    @property
    def round_count(self) -> int:
        return self.batches[0].round_count

    def concatenate(self) -> RowEstimates:
        return concatenate_rows([batch.average() for batch in self.batches.values()])

    def compute_relative_error(self) -> float:
        variance = squares = 0.0
        for batch in self.batches.values():
            estimates = batch.average()
            variance += estimates.variances.sum()
            squares += (estimates.values**2).sum()
        return float(np.sqrt(variance / (squares or 1.0)))


def concatenate_rows[S: RowEstimates | DrawMoments](parts: Sequence[S]) -> S:
    """Join the statistics of different rows, which have equal counts."""
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name, value in vars(parts[0]).items()
        if isinstance(value, np.ndarray)
    }
    return replace(parts[0], **arrays)
