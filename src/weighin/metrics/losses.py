"""Per-row terms of the metrics that are row means, for arrays of any array API library.

Arguments have shape (row_count, output_count). The NumPy branches avoid temporary arrays, which
dominate the cost, and the array API has no `out` parameter.
"""

import numpy as np

from weighin.core.arrays import DeviceArray, get_namespace

DEFAULT_CLIP = 1e-7


def compute_squared_error(y_true: DeviceArray, predictions: DeviceArray) -> DeviceArray:
    errors = predictions - y_true
    errors *= errors
    return errors


def compute_absolute_error(y_true: DeviceArray, predictions: DeviceArray) -> DeviceArray:
    return abs(predictions - y_true)


def compute_poisson_deviance(y_true: DeviceArray, predictions: DeviceArray) -> DeviceArray:
    xp = get_namespace(predictions)
    means = xp.clip(predictions, DEFAULT_CLIP, None)
    return 2 * (y_true * xp.log(xp.clip(y_true, DEFAULT_CLIP, None) / means) - y_true + means)


def compute_binary_log_loss(
    y_true: DeviceArray, probabilities: DeviceArray, clip: float = DEFAULT_CLIP
) -> DeviceArray:
    signed = probabilities + (y_true - 1)
    likelihoods = np.abs(signed, out=signed) if isinstance(signed, np.ndarray) else abs(signed)
    return _compute_negative_log(likelihoods, clip)


def compute_multiclass_log_loss(
    y_true: DeviceArray, probabilities: DeviceArray, clip: float = DEFAULT_CLIP
) -> DeviceArray:
    xp = get_namespace(probabilities)
    if xp is np:
        likelihoods = np.einsum("ij,ij->i", y_true, probabilities)
    else:
        likelihoods = xp.sum(y_true * probabilities, axis=1)
    return _compute_negative_log(likelihoods[:, None], clip)


def compute_multiclass_brier_score(y_true: DeviceArray, probabilities: DeviceArray) -> DeviceArray:
    errors = compute_squared_error(y_true, probabilities)
    return get_namespace(errors).sum(errors, axis=1, keepdims=True)


def _compute_negative_log(likelihoods: DeviceArray, clip: float) -> DeviceArray:
    """Overwrites `likelihoods` if it is a NumPy array."""
    xp = get_namespace(likelihoods)
    if xp is not np:
        return -xp.log(xp.clip(likelihoods, clip, 1 - clip))
    np.clip(likelihoods, clip, 1 - clip, out=likelihoods)
    np.log(likelihoods, out=likelihoods)
    return np.negative(likelihoods, out=likelihoods)
