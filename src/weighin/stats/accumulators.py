"""Sufficient statistics that can be merged across batches, rounds and Dask partitions.

The first axis of every array is the segment axis: index 0 covers all rows, and index `1 + k` covers
segment `k`. `get_segment` removes that axis.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from weighin.core.arrays import DeviceArray, FloatArray, IntArray, sum_by_index, to_device, to_host
from weighin.data.row_batch import RowBatch
from weighin.data.sampling_units import MAX_UNIT_COUNT


@dataclass(frozen=True, eq=False)
class Accumulator:
    """Base class of dataclasses whose fields merge.

    Numbers and arrays add, lists concatenate, tuples merge by position, and dicts merge by key.
    """

    def merge(self, other: Self) -> Self:
        """Return the statistics of the union of two disjoint sets of samples."""
        return type(self)(*map(_merge_fields, vars(self).values(), vars(other).values()))

    def get_segment(self, index: int) -> Self:
        return type(self)(*(_index_field(value, index) for value in vars(self).values()))

    @classmethod
    def stack(cls, accumulators: Sequence[Self], axis: int) -> Self:
        """Stack accumulators of arrays along a new axis: 0 for segments, or 1 for features."""
        joined: Self = _join_fields(accumulators, lambda parts: np.array(parts).swapaxes(0, axis))
        return joined

    @classmethod
    def concatenate_features(cls, accumulators: Sequence[Self]) -> Self:
        joined: Self = _join_fields(accumulators, partial(np.concatenate, axis=1))
        return joined


def _join_fields(values: Sequence[Any], join: Callable[[Sequence[Any]], Any]) -> Any:
    if not isinstance(values[0], Accumulator):
        return join(values)
    fields = zip(*(vars(value).values() for value in values), strict=True)
    return type(values[0])(*(_join_fields(parts, join) for parts in fields))


def _merge_fields(first: Any, second: Any) -> Any:
    if isinstance(first, Accumulator):
        return first.merge(second)
    if isinstance(first, tuple):
        return tuple(map(_merge_fields, first, second))
    if isinstance(first, dict):
        common = {key: _merge_fields(first[key], second[key]) for key in second if key in first}
        return first | second | common
    return first + second


def _index_field(value: Any, index: Any) -> Any:
    if isinstance(value, Accumulator):
        return value.get_segment(index)
    if isinstance(value, tuple):
        return tuple(_index_field(item, index) for item in value)
    return value[index]


@dataclass(frozen=True, eq=False)
class BaselineAccumulator(Accumulator):
    """The scores of the model and of the constant baseline on unperturbed rows."""

    total_weight: Any
    weighted_score: Any
    weighted_constant_score: Any
    row_count: Any
    unit_weights: FloatArray  # (segment, sampling unit)
    true_class_counts: IntArray  # (segment, class); no classes for regression
    predicted_class_counts: IntArray

    @property
    def score(self) -> float:
        return float(self.weighted_score / (self.total_weight or np.nan))

    @property
    def constant_score(self) -> float:
        return float(self.weighted_constant_score / (self.total_weight or np.nan))


@dataclass(frozen=True, eq=False)
class PairAccumulator(Accumulator):
    """Weighted sums of a quantity over (row, donor) pairs."""

    total: Any  # (segment, feature)
    by_unit: FloatArray  # each pair counts for the unit of its row, and for that of its donor
    by_output: FloatArray
    by_fold: FloatArray  # no elements without cross-fitting
    donor_noise: Any  # the variance that the donors' random rows add to the sums in `by_unit`
    permutation_variance: Any  # of `total`, if all its repeats were one random permutation
    monte_carlo_variance: Any  # of `total`, between draws of the donors; an overestimate

    def take_features(self, selection: IntArray | slice) -> PairAccumulator:
        """Select features of a single segment. A slice gives views, and indices give copies."""
        return type(self)(*(_index_field(value, selection) for value in vars(self).values()))


@dataclass(frozen=True, eq=False)
class UnboundedLossAccumulator(PairAccumulator):
    """Sums of changes in a loss that may have a heavy tail, and in its bounded transform."""

    bounded: PairAccumulator  # with `STORED_UNIT_COUNT` units


@dataclass(frozen=True, eq=False)
class PairStatistics(Accumulator):
    """Everything that a method based on random (row, donor) pairs accumulates."""

    baseline: BaselineAccumulator
    pair_weights: PairAccumulator
    sums: tuple[PairAccumulator, ...]  # one per measured quantity, with a feature axis


@dataclass(frozen=True, eq=False)
class MeanAccumulator(Accumulator):
    """Weighted sums of per-row vectors, from which their means and sampling errors follow."""

    row_count: Any  # (segment,)
    unit_weights: FloatArray  # (segment, sampling unit)
    unit_sums: FloatArray  # (segment, sampling unit, ...)

    @classmethod
    def from_rows(cls, batch: RowBatch, values: DeviceArray) -> Self:
        """Accumulate `values`, of shape (len(batch), ...), with the weights of `batch`."""
        weights, segments = batch.effective_weights, []
        if batch.weights is not None:
            values = values * to_device(weights.reshape(-1, *[1] * (values.ndim - 1)), values)
        selections: list[slice | IntArray] = [
            slice(None),
            *map(np.flatnonzero, batch.segment_masks),
        ]
        for selection in selections:
            units = batch.sampling_units[selection]
            selected = values if isinstance(selection, slice) else values[selection]
            sums = sum_by_index(to_device(units, values), selected, MAX_UNIT_COUNT)
            unit_weights = np.bincount(units, weights[selection], MAX_UNIT_COUNT).astype(float)
            segments.append(cls(len(units), unit_weights, to_host(sums)))
        return cls.stack(segments, axis=0)

    @property
    def total_weight(self) -> float:
        """Like the properties below, this requires a single segment."""
        return float(self.unit_weights.sum())

    @property
    def means(self) -> FloatArray:
        return np.asarray(self.unit_sums.sum(axis=0) / (self.total_weight or np.inf))

    @property
    def unit_fractions(self) -> FloatArray:
        return self.unit_weights / (self.total_weight or np.inf)

    @property
    def influence(self) -> FloatArray:
        """The jackknife influence of each unit on `means`, of shape (..., sampling unit)."""
        centered = np.moveaxis(self.unit_sums, 0, -1) - self.means[..., None] * self.unit_weights
        remaining_weights = self.total_weight - self.unit_weights  # 0 if there is a single unit
        return np.asarray(centered / np.where(remaining_weights > 0, remaining_weights, np.inf))
