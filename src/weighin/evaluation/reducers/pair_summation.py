"""Weighted sums of per-pair terms by sampling unit, output and fold, for several features."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import (
    Array,
    DeviceArray,
    FloatArray,
    IntArray,
    get_namespace,
    sum_by_index,
    to_device,
    to_host,
)
from weighin.core.compilation import compile_helper, compile_kernel
from weighin.data.row_batch import RowBatch
from weighin.data.sampling_units import MAX_UNIT_COUNT
from weighin.evaluation.donors import PairWeights
from weighin.stats.accumulators import PairAccumulator
from weighin.stats.robust_loss import bound_losses

_EMPTY: FloatArray = np.empty(0)
_bound_loss = compile_helper(bound_losses)


class TermChange(NamedTuple):
    """The change of per-pair terms from a baseline, after `bound_losses` if there are `scales`."""

    baseline: DeviceArray  # (term, 1, pair), already bounded
    sign: float
    scales: DeviceArray | None = None

    def apply(self, terms: DeviceArray) -> DeviceArray:
        terms = terms if self.scales is None else bound_losses(terms, self.scales)
        return terms - self.baseline if self.sign > 0 else self.baseline - terms


class PairSums(NamedTuple):
    by_row: DeviceArray  # (feature, row)
    by_unit: FloatArray  # (feature, unit)
    # For each feature, the sums of: the squared terms; the squared row sums; the squared donor
    # sums over the donors' pair counts; and the squared steps between a row's successive terms.
    squares: FloatArray


@dataclass(frozen=True, eq=False)
class PairSummation:
    """Sums over the pairs of one batch whose rows belong to one segment, or to any."""

    weights: PairWeights
    sampling_units: IntArray
    unit_count: int = MAX_UNIT_COUNT
    folds: IntArray | None = None
    fold_count: int = 0
    row_classes: IntArray | None = None  # if set, `by_output` groups by true class
    class_count: int = 0

    @classmethod
    def create(
        cls, batch: RowBatch, weights: PairWeights, fold_count: int, group_by_class: bool = False
    ) -> PairSummation:
        return cls(
            weights,
            batch.sampling_units,
            folds=batch.folds,
            fold_count=0 if batch.folds is None else fold_count,
            row_classes=batch.y_true.argmax(axis=1) if group_by_class else None,
            class_count=batch.y_true.shape[1],
        )

    def with_pooled_units(self, unit_count: int) -> PairSummation:
        """Return a cheaper summation for a hypothesis test, without folds and classes."""
        return PairSummation(self.weights, self.sampling_units % unit_count, unit_count)

    def sum_weights(self, term_count: int) -> PairAccumulator:
        """Return the denominators for the sums of `sum_terms`, without a feature axis."""
        weights, row_count = self.weights, len(self.sampling_units)
        if weights.by_pair is None:
            by_row = np.full(row_count, float(weights.repeat_count))
        else:
            by_row = weights.by_pair.reshape(row_count, -1).sum(axis=1)
        total = by_row.sum()
        by_output = np.full(term_count, total / term_count)
        if self.row_classes is not None:
            by_output = np.bincount(self.row_classes, by_row, self.class_count)
        by_unit = np.bincount(self.sampling_units, by_row + weights.by_donor, self.unit_count)
        by_fold = self.sum_by_label(by_row[None], self.folds, self.fold_count)[0]
        return PairAccumulator(total, by_unit, by_output, by_fold, *np.zeros(3))

    def sum_terms(
        self, terms: DeviceArray, donors: DeviceArray, change: TermChange | None = None
    ) -> PairAccumulator:
        """Sum `terms` of shape (term, feature, pair), or their `change`.

        `donors` has shape (feature, row, repeat).
        """
        xp, term_count, weights = get_namespace(terms), terms.shape[0], self.weights.by_pair
        if term_count == 1:
            sums = sum_single_term(terms, self, donors, change, weights)
        else:
            terms = _apply_change_and_weights(terms, self, change, weights)
            sums = sum_single_term(xp.mean(terms, axis=0), self, donors, None, None)
        total = sums.by_unit.sum(axis=1) / 2
        if self.row_classes is not None:
            by_output = self.sum_by_label(sums.by_row, self.row_classes, self.class_count)
        elif term_count == 1:
            by_output = total[:, None]
        else:
            by_output = to_host(xp.sum(terms, axis=2)).T / term_count
        by_fold = self.sum_by_label(sums.by_row, self.folds, self.fold_count)
        variances = self._estimate_variances(*sums.squares)
        return PairAccumulator(total, sums.by_unit, by_output, by_fold, *variances)

    def _estimate_variances(
        self,
        squares: FloatArray,
        row_squares: FloatArray,
        donor_squares: FloatArray,
        squared_steps: FloatArray,
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the variance fields of `PairAccumulator`, in their order."""
        repeat_count, row_count = self.weights.repeat_count, len(self.sampling_units)
        finite_population_factor = max(1 - repeat_count / max(row_count - 1, 1), 0)
        donor_noise = np.maximum(squares - donor_squares, 0) * self._bessel_correction
        return (
            finite_population_factor * donor_noise,
            np.maximum(repeat_count * squares - row_squares, 0),
            finite_population_factor * squared_steps / 2,  # by successive differences
        )

    @cached_property
    def _bessel_correction(self) -> float:
        counts = self.weights.donor_counts
        return float(counts.sum() / (np.maximum(counts - 1, 0).sum() or np.inf))

    @cached_property
    def inverse_donor_counts(self) -> FloatArray:
        return np.asarray(1 / np.maximum(self.weights.donor_counts, 1))

    def sum_by_label(
        self, by_row: DeviceArray, labels: IntArray | None, label_count: int
    ) -> FloatArray:
        if labels is None:
            return np.empty((by_row.shape[0], 0))
        return to_host(sum_by_index(self.load_array(labels, by_row), by_row.T, label_count)).T

    def load_array(self, values: Array, like: DeviceArray) -> DeviceArray:
        """Return one of this summation's arrays on the device of `like`, copying it once."""
        key = id(values), type(like)
        if key not in self._device_arrays:
            self._device_arrays[key] = to_device(values, like)
        return self._device_arrays[key]

    @cached_property
    def _device_arrays(self) -> dict[tuple[int, type], DeviceArray]:
        return {}


def _apply_change_and_weights(
    terms: DeviceArray,
    summation: PairSummation,
    change: TermChange | None,
    weights: FloatArray | None,
) -> DeviceArray:
    terms = terms if change is None else change.apply(terms)
    return terms if weights is None else terms * summation.load_array(weights, terms)


@singledispatch
def sum_single_term(
    terms: DeviceArray,
    summation: PairSummation,
    donors: DeviceArray,
    change: TermChange | None,
    weights: FloatArray | None,
) -> PairSums:
    """Sum one term per pair, by the array API. A back end may register a kernel for its arrays."""
    by_pair = _apply_change_and_weights(terms, summation, change, weights)
    xp, (feature_count, row_count, _) = get_namespace(by_pair), donors.shape
    by_pair = xp.reshape(by_pair, donors.shape)
    offsets = row_count * xp.arange(feature_count, device=donors.device)[:, None, None]
    indices, values = (xp.reshape(array, (-1,)) for array in (donors + offsets, by_pair))
    by_donor = sum_by_index(indices, values, feature_count * row_count)
    by_row, by_donor = xp.sum(by_pair, axis=2), xp.reshape(by_donor, (feature_count, -1))
    steps = by_pair[:, :, 1:] - by_pair[:, :, :-1]
    squares = [
        xp.sum(by_pair * by_pair, axis=(1, 2)),
        xp.sum(by_row * by_row, axis=1),
        (by_donor * by_donor) @ summation.load_array(summation.inverse_donor_counts, by_pair),
        xp.sum(steps * steps, axis=(1, 2)),
    ]
    by_unit = summation.sum_by_label(
        by_row + by_donor, summation.sampling_units, summation.unit_count
    )
    return PairSums(by_row, by_unit, to_host(xp.stack(squares)))


@sum_single_term.register(np.ndarray)
def _sum_with_kernel(
    terms: FloatArray,
    summation: PairSummation,
    donors: IntArray,
    change: TermChange | None,
    weights: FloatArray | None,
) -> PairSums:
    """The equivalent of `sum_single_term` for NumPy, in one pass without temporaries."""
    feature_count, row_count, _ = donors.shape
    sums = PairSums(
        np.empty((feature_count, row_count)),
        np.zeros((feature_count, summation.unit_count)),
        np.empty((4, feature_count)),
    )
    _accumulate_pairs(
        np.ascontiguousarray(terms).reshape(feature_count, -1),
        _EMPTY if change is None else np.ascontiguousarray(change.baseline).ravel(),
        1.0 if change is None else change.sign,
        0.0 if change is None or change.scales is None else change.scales.item(),
        _EMPTY if weights is None else weights,
        np.empty(donors[0].size),
        np.ascontiguousarray(donors, np.int32),
        summation.sampling_units,
        summation.inverse_donor_counts,
        np.empty(row_count),
        *sums,  # Numba dispatches on plain arguments several times faster than on a tuple
    )
    return sums


@compile_kernel
def _accumulate_pairs(
    terms: FloatArray,
    baseline: FloatArray,
    sign: float,
    scale: float,
    weights: FloatArray,
    changes: FloatArray,
    donors: IntArray,
    sampling_units: IntArray,
    inverse_donor_counts: FloatArray,
    by_donor: FloatArray,
    by_row: FloatArray,
    by_unit: FloatArray,
    squares: FloatArray,
) -> None:
    """`changes` and `by_donor` are scratch space. An empty array or a scale of 0 does not apply.

    Unsigned indices remove Numba's checks for negative ones.
    """
    feature_count, row_count, repeat_count = donors.shape
    for feature in range(feature_count):
        feature_terms = terms[feature]
        for pair in range(len(changes)):  # a separate loop, which is vectorized
            term = _bound_loss(feature_terms[pair], scale) if scale else feature_terms[pair]
            term = sign * (term - baseline[pair]) if len(baseline) else term
            changes[pair] = term * weights[pair] if len(weights) else term
        pair_squares = row_squares = donor_squares = squared_steps = 0.0
        for row in range(row_count):
            by_donor[row] = 0.0
        for row in range(row_count):
            row_sum = square_sum = step_sum = 0.0
            previous = changes[np.uint64(row * repeat_count)]
            for repeat in range(repeat_count):
                term = changes[np.uint64(row * repeat_count + repeat)]
                by_donor[np.uint32(donors[feature, row, repeat])] += term
                row_sum += term
                square_sum += term * term
                step_sum += (term - previous) * (term - previous)
                previous = term
            by_row[feature, row] = row_sum
            pair_squares += square_sum
            row_squares += row_sum * row_sum
            squared_steps += step_sum
        for row in range(row_count):
            by_unit[feature, np.uint32(sampling_units[row])] += by_row[feature, row] + by_donor[row]
            donor_squares += by_donor[row] * by_donor[row] * inverse_donor_counts[row]
        squares[0, feature], squares[1, feature] = pair_squares, row_squares
        squares[2, feature], squares[3, feature] = donor_squares, squared_steps
