"""Assign donors to the rows of a batch, so that each row receives evenly spaced quantiles.

A donor is never the row itself or a member of its group, which would not be an independent draw.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from weighin.core.arrays import (
    BoolArray,
    DeviceArray,
    FloatArray,
    IntArray,
    get_namespace,
    to_device,
)
from weighin.core.compilation import compile_kernel
from weighin.data.row_batch import RowBatch
from weighin.data.sampling_units import draw_derangements

_MAGNITUDE_BITS = 2**63 - 1  # of a float64


@dataclass(frozen=True, eq=False)
class PairWeights:
    """The weights of a batch's (row, donor) pairs, which are the same for every feature."""

    repeat_count: int
    by_pair: FloatArray | None  # (row_count * repeat_count,); `None` if all are 1
    by_donor: FloatArray  # the expected total weight of the pairs to which each row donates
    donor_counts: FloatArray  # the expected number of those pairs

    @property
    def effective_by_pair(self) -> FloatArray:
        pair_count = self.repeat_count * len(self.by_donor)
        return np.ones(pair_count) if self.by_pair is None else self.by_pair

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        return cls(
            batches[0].repeat_count,
            np.concatenate([batch.effective_by_pair for batch in batches]),
            np.concatenate([batch.by_donor for batch in batches]),
            np.concatenate([batch.donor_counts for batch in batches]),
        )


class DonorSampler(ABC):
    """Draws donors for a batch whose rows are in random order."""

    batch: RowBatch
    repeat_count: int
    uses_sort_keys: bool
    # (row_count, repeat_count), unless donors are drawn in proportion to their weight.
    donor_weights: FloatArray | None = None

    @abstractmethod
    def draw_donors(self, sort_keys: DeviceArray) -> DeviceArray:
        """Map float64 keys of shape (feature, row) to int32 donors (feature, row, repeat)."""

    def compute_segment_weights(self, scored_mask: BoolArray | None = None) -> list[PairWeights]:
        """Return the weights for all rows, followed by those for each segment.

        Donors come from all rows, so a segment's result is its part of the overall result.
        """
        masks = [
            mask if scored_mask is None else mask & scored_mask for mask in self.batch.segment_masks
        ]
        return [self._compute_weights(row_mask) for row_mask in (scored_mask, *masks)]

    @abstractmethod
    def _compute_weights(self, row_mask: BoolArray | None) -> PairWeights: ...


def create_donor_sampler(
    batch: RowBatch, repeat_count: int, rng: np.random.Generator
) -> DonorSampler:
    is_exhaustive = repeat_count >= len(batch) - 1
    return (_ExhaustiveSampler if is_exhaustive else _StratifiedSampler)(batch, repeat_count, rng)


class _ExhaustiveSampler(DonorSampler):
    """Pairs every row with every other row, which leaves no Monte Carlo error."""

    uses_sort_keys = False

    def __init__(self, batch: RowBatch, repeat_count: int, rng: np.random.Generator) -> None:
        self.batch, self.repeat_count = batch, repeat_count
        self._donors = draw_derangements(len(batch), repeat_count, rng)
        if batch.weights is not None:
            self.donor_weights = batch.weights[self._donors]

    def draw_donors(self, sort_keys: DeviceArray) -> DeviceArray:
        donors = to_device(self._donors, sort_keys)
        return get_namespace(sort_keys).tile(donors, (sort_keys.shape[0], 1, 1))

    def _compute_weights(self, row_mask: BoolArray | None) -> PairWeights:
        batch, donors = self.batch, self._donors
        weights = batch.effective_weights[:, None] * batch.effective_weights[donors]
        if batch.groups is not None:
            weights *= batch.groups[:, None] != batch.groups[donors]
        if row_mask is not None:
            weights *= row_mask[:, None]
        return PairWeights(
            self.repeat_count,
            None if (weights == 1).all() else weights.ravel(),
            np.bincount(donors.ravel(), weights.ravel(), len(batch)),
            np.full(len(batch), float(self.repeat_count)),
        )


class _PairArrays(NamedTuple):
    indices: DeviceArray  # of each pair's donor, among the sorted candidates
    groups: DeviceArray
    fallback_donors: DeviceArray  # (row, repeat)


class _StratifiedSampler(DonorSampler):
    """Arranges the donors on a circle, ascending and then descending, and rotates that circle.

    Without weights, each repeat is a random permutation. The loss is continuous around the circle,
    so evenly spaced rotations integrate it like the trapezoidal rule. With weights, each donor
    occupies an arc in proportion to its weight.
    """

    def __init__(self, batch: RowBatch, repeat_count: int, rng: np.random.Generator) -> None:
        self.batch, self.repeat_count = batch, repeat_count
        self.uses_sort_keys = repeat_count > 1
        row_count = len(batch)
        rows = np.arange(row_count, dtype=np.int32)
        self._groups = rows if batch.groups is None else batch.groups.astype(np.int32)
        self._circle_ranks = np.concatenate([rows[::2], rows[1::2][::-1]])
        self._offsets = (
            rng.integers(row_count) + np.arange(repeat_count) * row_count // repeat_count
        )
        self._phase, self._fallback_seed = rng.random(), rng.integers(2**63)
        self._pair_arrays: dict[type, _PairArrays] = {}

    def draw_donors(self, sort_keys: DeviceArray) -> DeviceArray:
        xp, candidates = get_namespace(sort_keys), _sort_rows(sort_keys)
        if type(sort_keys) not in self._pair_arrays:
            self._pair_arrays[type(sort_keys)] = self._create_pair_arrays(sort_keys)
        indices, groups, fallback_donors = self._pair_arrays[type(sort_keys)]
        if self.batch.weights is not None:
            candidates = self._repeat_by_weight(candidates)
        if xp is np:
            donors = np.empty((len(candidates), *fallback_donors.shape), np.int32)
            _select_donors(candidates, indices, groups, fallback_donors, donors)
            return donors
        donors = xp.reshape(candidates[:, indices], (-1, *fallback_donors.shape))
        donor_groups = donors if self.batch.groups is None else groups[donors]
        # Rejection sampling: the result has the exact distribution of the other groups' rows.
        return xp.where(donor_groups == groups[:, None], fallback_donors, donors)

    def _create_pair_arrays(self, like: DeviceArray) -> _PairArrays:
        """A row's position on the circle is random, because the rows are in random order."""
        xp, batch, row_count = get_namespace(like), self.batch, len(self.batch)
        rows = xp.arange(row_count, dtype=xp.int32, device=like.device)[:, None]

        def rotate_rows(offsets: IntArray) -> DeviceArray:
            shifted = rows + to_device((offsets % row_count).astype(np.int32), like)
            return xp.where(shifted < row_count, shifted, shifted - row_count)

        positions, rng = rotate_rows(self._offsets), np.random.default_rng(self._fallback_seed)
        if batch.weights is None:
            indices = to_device(self._circle_ranks, like)[positions]
        else:
            repeats = xp.arange(self.repeat_count, dtype=xp.int32, device=like.device)
            indices = positions * self.repeat_count + repeats
        if batch.weights is None and batch.groups is None:
            fallback_donors = rotate_rows(rng.integers(1, row_count, self.repeat_count))
        else:
            fallback_donors = to_device(self._draw_independent_donors(rng), like)
        return _PairArrays(
            xp.reshape(indices, (-1,)), to_device(self._groups, like), fallback_donors
        )

    def _repeat_by_weight(self, sorted_rows: DeviceArray) -> DeviceArray:
        """Return the circle with one element per pair, by systematic sampling."""
        xp, pair_count = get_namespace(sorted_rows), len(self.batch) * self.repeat_count
        circle = xp.take(sorted_rows, to_device(self._circle_ranks, sorted_rows), axis=1)
        weights = to_device(self.batch.effective_weights + 1e-300, circle)[circle]
        bounds = xp.cumulative_sum(weights, axis=1, include_initial=True)
        bounds = xp.astype(bounds / bounds[:, -1:] * pair_count + self._phase, xp.int64)
        counts = xp.reshape(bounds[:, 1:] - bounds[:, :-1], (-1,))
        return xp.reshape(xp.repeat(xp.reshape(circle, (-1,)), counts), (-1, pair_count))

    def _draw_independent_donors(self, rng: np.random.Generator) -> IntArray:
        """Draw from the rows of the other groups, in proportion to their weights."""
        batch = self.batch
        order = np.argsort(self._groups, kind="stable").astype(np.int32)
        bounds = np.append(0, batch.effective_weights[order].cumsum())
        start, stop = (
            bounds[np.searchsorted(self._groups[order], self._groups, side), None]
            for side in ("left", "right")
        )
        draws = rng.random((len(batch), self.repeat_count)) * (bounds[-1] - (stop - start))
        draws = np.where(draws < start, draws, draws - start + stop)
        return np.asarray(order.take(np.searchsorted(bounds[1:], draws, "right"), mode="clip"))

    def _compute_weights(self, row_mask: BoolArray | None) -> PairWeights:
        batch, repeat_count = self.batch, self.repeat_count
        if batch.weights is None and batch.groups is None and row_mask is None:
            counts = np.full(len(batch), float(repeat_count))
            return PairWeights(repeat_count, None, counts, counts)
        weights = batch.effective_weights
        row_weights = weights if row_mask is None else weights * row_mask
        return PairWeights(
            repeat_count,
            np.repeat(row_weights * self._average_other_groups(weights), repeat_count),
            repeat_count * weights * self._average_other_groups(row_weights),
            repeat_count * weights / (weights.mean() or 1),
        )

    def _average_other_groups(self, weights: FloatArray) -> FloatArray:
        """Return each row's mean over all other rows, in which its own group counts as 0."""
        totals = np.bincount(self._groups, weights)
        return np.asarray((totals.sum() - totals[self._groups]) / (len(weights) - 1))


@compile_kernel
def _select_donors(
    candidates: IntArray, indices: IntArray, groups: IntArray, fallback: IntArray, donors: IntArray
) -> None:
    """The equivalent of the end of `draw_donors` for NumPy, in one pass."""
    feature_count, row_count, repeat_count = donors.shape
    for feature in range(feature_count):
        for row in range(row_count):
            for repeat in range(repeat_count):
                index = np.uint32(indices[np.uint64(row * repeat_count + repeat)])
                donor = candidates[feature, index]
                is_rejected = groups[np.uint32(donor)] == groups[row]
                donors[feature, row, repeat] = fallback[row, repeat] if is_rejected else donor


def _sort_rows(keys: DeviceArray) -> DeviceArray:
    """Like a stable `argsort`, but several times faster, because it sorts integers with SIMD.

    The row index replaces the lowest bits of each key's mantissa.
    """
    xp, row_count = get_namespace(keys), keys.shape[1]
    index_mask = 2 ** row_count.bit_length() - 1
    bits = keys.view(xp.int64)
    signs, packed = bits >> 63, bits & _MAGNITUDE_BITS
    packed ^= signs
    packed -= signs  # two's complement: negative floats ascend too, and -0.0 equals 0.0
    packed &= ~index_mask
    packed |= xp.arange(row_count, device=keys.device)
    return xp.astype(xp.sort(packed, axis=1, stable=False) & index_mask, xp.int32)
