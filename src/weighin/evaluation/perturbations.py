"""Descriptions of input perturbations, as data that any back end can evaluate."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weighin.core.arrays import DeviceArray, FloatArray, IntArray

type FeatureSelection = int | tuple[int, ...]  # the features of a tuple come from one donor


@dataclass(frozen=True, eq=False)
class RowPairs:
    """Rows paired with the donors that supply their replacement values.

    Both are positions in the loaded batch. Predictions are ordered by row, and then by repeat.
    """

    rows: IntArray  # (row_count,)
    donors: IntArray  # (row_count, repeat_count)

    @property
    def repeat_count(self) -> int:
        return int(self.donors.shape[1])

    @cached_property
    def flattened(self) -> tuple[IntArray, IntArray]:
        """The row and the donor of each pair, as contiguous int32 arrays."""
        rows = np.repeat(self.rows.astype(np.int32), self.repeat_count)
        return rows, np.ascontiguousarray(self.donors, np.int32).ravel()


@dataclass(frozen=True, eq=False)
class FeatureReplacement:
    """Each row takes the values of `features` from each of its donors."""

    features: FeatureSelection
    pairs: RowPairs


@dataclass(frozen=True, eq=False)
class SeparateReplacements:
    """Every row of the batch takes one feature at a time from that feature's donors.

    Predictions are ordered by feature, then by row, and then by repeat.
    """

    feature_indices: Sequence[int]
    donors: DeviceArray  # (feature_count, row_count, repeat_count)


@dataclass(frozen=True, eq=False)
class SequentialReplacement:
    """Each row takes one more feature from its donors at every step, until it has all of them."""

    feature_orders: IntArray  # (row_count, feature_count)
    pairs: RowPairs


type Perturbation = FeatureReplacement | SeparateReplacements | SequentialReplacement


@dataclass(frozen=True, eq=False)
class IntegrationPath:
    """A line segment for each row, with a quadrature rule for averaging gradients along it."""

    start: FloatArray  # (row_count, encoded_column_count)
    end: FloatArray
    quadrature_nodes: FloatArray  # (node_count,), in [0, 1]
    quadrature_weights: FloatArray

    @classmethod
    def from_points(cls, points: FloatArray) -> "IntegrationPath":
        """Create the degenerate path that evaluates the gradient at `points`."""
        return cls(points, points, np.ones(1), np.ones(1))
