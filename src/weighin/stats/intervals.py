"""The 95% confidence intervals, p-values and significance decisions that all methods share."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtr, stdtrit

from weighin.core.arrays import BoolArray, FloatArray

SIGNIFICANCE_LEVEL = 0.05
STORED_UNIT_COUNT = 128  # the number of sampling units whose influence a result stores

_UPPER_QUANTILE = 1 - SIGNIFICANCE_LEVEL / 2
_DEGENERATE_T_STATISTIC = 1e6
_HEAVY_TAIL_FACTOR = 22
_TYPICAL_INFLUENCE_CONCENTRATION = 0.08


@dataclass(frozen=True, eq=False)
class Estimate:
    """Point estimates of shape (feature_count,), with their uncertainty."""

    values: FloatArray
    low: FloatArray
    high: FloatArray
    standard_errors: FloatArray
    p_values: FloatArray  # one-sided, for the alternative that the value is positive
    influence: FloatArray  # (feature_count, STORED_UNIT_COUNT)
    unit_fractions: FloatArray  # each unit's fraction of the total weight


def estimate_from_influence(
    values: FloatArray,
    influence: FloatArray,
    unit_fractions: FloatArray,
    standard_error_factor: float = 1.0,
) -> Estimate:
    """Compute intervals and p-values from the influence of independent sampling units.

    `influence` has shape (feature_count, unit_count), and each row sums to the estimation error.
    The interval is the union of Student's t interval and the skewness-corrected interval of
    Hall (1992).
    """
    degrees_of_freedom = compute_degrees_of_freedom(unit_fractions)
    squares = influence * influence
    norms = np.sqrt(squares.sum(axis=1))
    standard_errors = standard_error_factor * norms
    cube_sums = np.einsum("ij,ij->i", squares, influence)
    skewness = cube_sums / np.where(norms > 1e-100, norms, np.inf) ** 3

    critical_value = stdtrit(degrees_of_freedom, _UPPER_QUANTILE)
    lower_factor = np.maximum(critical_value, _invert_hall_transform(critical_value, skewness))
    upper_factor = np.maximum(critical_value, -_invert_hall_transform(-critical_value, skewness))
    low = values - lower_factor * standard_errors
    high = values + upper_factor * standard_errors
    # If a few units dominate a value, the sample has probably missed even larger contributions.
    fourth_power_sums = np.einsum("ij,ij->i", squares, squares)
    concentration = fourth_power_sums / np.where(norms > 1e-70, norms, np.inf) ** 4
    excess_concentration = np.maximum(concentration - _TYPICAL_INFLUENCE_CONCENTRATION, 0)
    high += _HEAVY_TAIL_FACTOR * excess_concentration * np.clip(values / 2, 0, standard_errors)

    t_statistics = compute_t_statistics(values, standard_errors)
    hall_statistics = _apply_hall_transform(t_statistics, skewness)
    return Estimate(
        values,
        low,
        high,
        standard_errors,
        p_values=stdtr(degrees_of_freedom, -np.minimum(t_statistics, hall_statistics)),
        influence=standard_error_factor * pool_units(influence),
        unit_fractions=pool_units(unit_fractions),
    )


def estimate_from_replicates(
    differences: FloatArray, standard_error_factor: float = 1.0
) -> Estimate:
    """Compute Student's t interval for the mean of each row of `differences`."""
    count = differences.shape[1]
    means = differences.mean(axis=1)
    standard_errors = standard_error_factor * differences.std(axis=1, ddof=1) / np.sqrt(count)
    half_widths = stdtrit(count - 1, _UPPER_QUANTILE) * standard_errors
    influence = (
        standard_error_factor * (differences - means[:, None]) / np.sqrt(count * (count - 1))
    )
    return Estimate(
        means,
        means - half_widths,
        means + half_widths,
        standard_errors,
        p_values=stdtr(count - 1, -compute_t_statistics(means, standard_errors)),
        influence=pool_units(influence),
        unit_fractions=pool_units(np.full(count, 1 / count)),
    )


def estimate_difference(
    values: FloatArray, influence: FloatArray, unit_fractions: FloatArray
) -> Estimate:
    """Compute two-sided p-values, and intervals that are negated when `values` is negated."""
    positive = estimate_from_influence(values, influence, unit_fractions)
    negative = estimate_from_influence(-values, -influence, unit_fractions)
    p_values = np.minimum(2 * np.minimum(positive.p_values, negative.p_values), 1)
    return replace(positive, low=-negative.high, p_values=p_values)


def compute_t_statistics(values: FloatArray, standard_errors: FloatArray) -> FloatArray:
    """Return the ratios. A zero standard error gives 1e6 for a positive value, otherwise -1e6."""
    t_statistics = np.where(values > 0, _DEGENERATE_T_STATISTIC, -_DEGENERATE_T_STATISTIC)
    np.divide(values, standard_errors, out=t_statistics, where=standard_errors != 0)
    return t_statistics


def compute_degrees_of_freedom(unit_fractions: FloatArray) -> float:
    """Apply Satterthwaite's approximation, in which unequal units lower the effective count."""
    return float(max(1 / (unit_fractions @ unit_fractions) - 1, 1))


def pool_units(by_unit: FloatArray) -> FloatArray:
    """Sum the last axis into `STORED_UNIT_COUNT` units, which remain independent."""
    if padding := -by_unit.shape[-1] % STORED_UNIT_COUNT:
        by_unit = np.pad(by_unit, [(0, 0)] * (by_unit.ndim - 1) + [(0, padding)])
    return np.asarray(by_unit.reshape(*by_unit.shape[:-1], -1, STORED_UNIT_COUNT).sum(axis=-2))


def get_standard_error_factor(fold_count: int) -> float:
    """Return the inflation for cross-fitted models, whose shared training rows add variance."""
    if fold_count == 1:
        return 1.0
    return 1.25 if fold_count >= 5 else 2**0.5


def apply_benjamini_hochberg(p_values: FloatArray, test_count: int | None = None) -> BoolArray:
    """Return the mask of rejected null hypotheses. `test_count` defaults to `len(p_values)`."""
    sorted_p_values = np.sort(p_values)  # NaN sorts last, and is never rejected
    ranks = np.arange(1, len(p_values) + 1)
    thresholds = SIGNIFICANCE_LEVEL * ranks / (test_count or len(p_values))
    cutoff = sorted_p_values[sorted_p_values <= thresholds].max(initial=-1.0)
    return np.asarray(p_values <= cutoff)


def flag_significant(values: FloatArray, p_values: FloatArray, probe_mask: BoolArray) -> BoolArray:
    """Flag the non-probe features that pass Benjamini-Hochberg and exceed every probe."""
    rejected = np.zeros(len(values), bool)
    rejected[~probe_mask] = apply_benjamini_hochberg(p_values[~probe_mask])
    return np.asarray(rejected & (values > np.fmax.reduce(values[probe_mask], initial=0.0)))


def _apply_hall_transform(t: FloatArray, skewness: FloatArray) -> FloatArray:
    return np.asarray(t + skewness * t**2 / 3 + skewness**2 * t**3 / 27 + skewness / 6)


def _invert_hall_transform(quantile: float, skewness: FloatArray) -> FloatArray:
    shifted = quantile - skewness / 6
    root = np.cbrt(1 + skewness * shifted)
    return np.asarray(3 * shifted / (root * root + root + 1))
