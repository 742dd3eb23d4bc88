"""Decide whether two arrays differ by no more than rounding error.

Each check has tolerances that suit its purpose, and all of them share `_is_within_tolerance`.
"""

import numpy as np

from weighin.core.arrays import Array, FloatArray

# The difference that is negligible as a fraction of the variation between rows.
_DISPERSION_TOLERANCE = 3e-3
_MIN_REFERENCE_TOLERANCE = 4e-6
_MAX_ROUNDING_TOLERANCE = 0.01
_PREVIEW_ROW_COUNT = 256
_PREVIEW_TOLERANCE = _DISPERSION_TOLERANCE / 8  # allows for the sampling error of its dispersion
# Stands for NaN and infinity, and is unlikely to occur in data.
_NON_FINITE_SENTINEL = -np.pi


def are_outputs_close(actual: Array, expected: Array, typical: Array, epsilon: float) -> bool:
    """Compare two runs of one model, by the root mean square difference of each output.

    `typical` holds outputs for ordinary rows, which set the scale. `epsilon` is the model's
    relative rounding error, if that exceeds the error of the outputs' dtype.
    """
    dtype_epsilon = np.finfo(actual.dtype if actual.dtype.kind == "f" else np.float32).eps
    relative_tolerance = max(min(64 * dtype_epsilon, _MAX_ROUNDING_TOLERANCE), 16 * epsilon)
    magnitudes = np.abs(typical.astype(np.float64))
    tolerance = _DISPERSION_TOLERANCE * typical.std(axis=0, dtype=np.float64)
    tolerance += 1e-6 * min(magnitudes.max(), 1)
    tolerance += relative_tolerance * magnitudes.max(axis=0)
    return _is_within_tolerance(actual.astype(np.float64), expected, tolerance, pool_rows=True)


def matches_reference(actual: Array, expected: Array, epsilon: float) -> bool:
    """Compare a traced network's outputs with the model's, element by element.

    The scale comes from quantiles, so that one extreme row does not loosen the test for others.
    """
    if actual.shape != expected.shape:
        return False
    expected = expected.astype(np.float64, copy=False)
    are_probabilities = bool(expected.min() >= 0 and expected.max() <= 1)
    # The usual case is far within the tolerance, which a few rows suffice to show.
    preview = expected[:: len(expected) // _PREVIEW_ROW_COUNT + 1]
    min_dispersion = _compute_median_and_dispersion(preview, are_probabilities)[1].min()
    if np.abs(actual - expected).max() <= _PREVIEW_TOLERANCE * min_dispersion:
        return True
    relative_tolerance = max(8 * epsilon, _MIN_REFERENCE_TOLERANCE)
    median, dispersion = _compute_median_and_dispersion(expected, are_probabilities)
    deviations = np.abs(expected - median)
    scale = dispersion + deviations
    tolerance = max(_DISPERSION_TOLERANCE, relative_tolerance) * scale
    if not dispersion.all():
        # A mostly constant output, as after a ReLU, still has rounding error next to the constant.
        varying = np.ma.masked_equal(deviations, 0)
        tolerance += relative_tolerance * np.ma.median(varying, axis=0).filled(0)
    return _is_within_tolerance(
        actual, expected, tolerance + relative_tolerance * np.abs(median) + 1e-30
    )


def are_encodings_close(expected: Array, actual: Array) -> bool:
    """Compare two outputs of a preprocessing step, in which all non-finite values are equal."""
    if np.array_equal(expected, actual):  # the usual case, and far cheaper
        return True
    expected, actual = replace_non_finite(expected), replace_non_finite(actual)
    tolerance = 1e-6 * expected.std(axis=0) + 1e-12 * np.abs(expected)
    return _is_within_tolerance(actual, expected, tolerance)


def replace_non_finite(values: Array) -> Array:
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, _NON_FINITE_SENTINEL)


def _compute_median_and_dispersion(
    outputs: FloatArray, are_probabilities: bool
) -> tuple[FloatArray, FloatArray]:
    ordered, row_count = np.sort(outputs, axis=0), len(outputs)
    lower_quintile, median, upper_quintile = ordered[
        [row_count // 5, row_count // 2, -1 - row_count // 5]
    ]
    min_dispersion = outputs.std() if are_probabilities else 0
    return median, np.maximum(upper_quintile - lower_quintile, min_dispersion)


def _is_within_tolerance(
    actual: Array, expected: Array, tolerance: FloatArray, *, pool_rows: bool = False
) -> bool:
    """With `pool_rows`, test each column's root mean square difference instead of each element."""
    if actual.shape != expected.shape:
        return False
    differences = actual - expected
    errors = np.sqrt(np.mean(np.square(differences), axis=0)) if pool_rows else np.abs(differences)
    return bool((errors <= tolerance).all())
