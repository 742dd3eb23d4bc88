"""Residuals and their robust scaling, for the dependence detectors and the feature tests."""

import numpy as np

from weighin.core.arrays import FloatArray

_NORMAL_95TH_PERCENTILE = 1.645


def compute_linear_residuals(
    values: FloatArray, regressors: FloatArray, weights: FloatArray | None = None
) -> FloatArray:
    """Return the residuals of a least-squares fit of `values` on `regressors` and an intercept."""
    design = np.column_stack([np.ones(len(values)), regressors])
    scales = 1.0 if weights is None else np.sqrt(weights)[:, None]
    coefficients = np.linalg.lstsq(scales * design, scales * values, rcond=None)[0]
    return np.asarray(values - design @ coefficients)


def apply_row_weights(residuals: FloatArray, weights: FloatArray | None) -> FloatArray:
    """Center and scale `residuals`, so that an unweighted covariance with them is weighted."""
    if weights is None:
        return residuals
    return np.asarray((residuals - np.average(residuals, 0, weights)) * weights[:, None])


def winsorize_columns(values: FloatArray, max_z_score: float = 4.0) -> FloatArray:
    """Clip each column of `values` to `max_z_score` standard deviations around its mean."""
    means = values.mean(axis=0)
    half_widths = max_z_score * values.std(axis=0)
    return np.asarray(np.clip(values, means - half_widths, means + half_widths))


def estimate_robust_std(residuals: FloatArray) -> FloatArray:
    """Estimate each column's standard deviation from its central 90%. The result is positive."""
    robust_std = np.quantile(np.abs(residuals), 0.9, axis=0) / _NORMAL_95TH_PERCENTILE
    return np.asarray(robust_std + 1e-9 * residuals.std(axis=0) + 1e-300)
