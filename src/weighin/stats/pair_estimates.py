"""Estimates and confidence intervals from sums over (row, donor) pairs."""

from dataclasses import replace

import numpy as np
from scipy.special import stdtr

from weighin.core.arrays import FloatArray
from weighin.stats.accumulators import PairAccumulator, UnboundedLossAccumulator
from weighin.stats.intervals import (
    Estimate,
    compute_t_statistics,
    estimate_from_influence,
    pool_units,
)
from weighin.stats.robust_loss import combine_raw_and_bounded

_PERMUTATION_TEST_DEGREES_OF_FREEDOM = 19  # the permuted scores have heavier tails than a Gaussian


def compute_pair_influence(
    sums: PairAccumulator, pair_weights: PairAccumulator, repeat_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the mean over pairs, and each sampling unit's influence as a row and as a donor.

    The influence overwrites `sums.by_unit`, which is large if there are many features.
    """
    means = sums.total / pair_weights.total
    influence = sums.by_unit
    influence -= means[:, None] * pair_weights.by_unit
    influence /= pair_weights.total - pair_weights.by_unit / 2 + 1e-300
    # A donor meets random rows, which adds noise to its influence but not to the mean. The noise is
    # limited to its expected fraction for a null feature, because its estimate is noisy too.
    variances = np.einsum("ij,ij->i", influence, influence) + 1e-300
    noise_fractions = sums.donor_noise / pair_weights.total**2 / variances
    influence *= np.sqrt(1 - np.minimum(noise_fractions, 2 / (repeat_count + 2)))[:, None]
    return means, influence


def estimate_from_pairs(
    sums: PairAccumulator,
    pair_weights: PairAccumulator,
    repeat_count: int,
    unit_fractions: FloatArray,
    standard_error_factor: float,
) -> Estimate:
    """Estimate mean loss changes with one-sided p-values. This overwrites `sums.by_unit`."""

    def estimate_mean(
        sums: PairAccumulator, weights: PairAccumulator, unit_fractions: FloatArray
    ) -> Estimate:
        means, influence = compute_pair_influence(sums, weights, repeat_count)
        estimate = estimate_from_influence(means, influence, unit_fractions, standard_error_factor)
        # With rare positives, the test over rows is anticonservative. This second test requires
        # the unperturbed score to lie outside the distribution of the permuted scores.
        t_statistics = compute_t_statistics(sums.total, np.sqrt(sums.permutation_variance))
        p_values = stdtr(_PERMUTATION_TEST_DEGREES_OF_FREEDOM, -t_statistics)
        return replace(estimate, p_values=np.maximum(estimate.p_values, p_values))

    estimate = estimate_mean(sums, pair_weights, unit_fractions)
    if not isinstance(sums, UnboundedLossAccumulator):
        return estimate
    pooled_weights = replace(pair_weights, by_unit=pool_units(pair_weights.by_unit))
    bounded = estimate_mean(sums.bounded, pooled_weights, estimate.unit_fractions)
    combined = combine_raw_and_bounded(estimate.p_values, bounded.p_values)
    return replace(estimate, p_values=np.where(estimate.values > 0, combined, estimate.p_values))


def divide_by_weights(sums: FloatArray, weights: FloatArray) -> FloatArray | None:
    """Return weighted means, with NaN for zero weight, or `None` if no sum is available."""
    if not np.isfinite(sums).any():
        return None
    return np.asarray(sums / np.where(weights > 0, weights, np.nan))
