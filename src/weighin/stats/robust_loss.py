"""A bounded transform of per-row losses, so that a heavy tail cannot mask a clear effect.

A feature that is independent of the target changes no transform of the loss, so a test on bounded
losses is valid. Estimates and intervals always use the raw loss.
"""

import numpy as np

from weighin.core.arrays import DeviceArray, FloatArray

_SCALE_FACTOR = 16  # times the median; a squared Gaussian error exceeds that in 0.7% of rows
_MIN_SCALE = 1e-300


def compute_loss_scales(baseline_losses: FloatArray) -> FloatArray:
    """Return the loss at which `bound_losses` reaches 1/2, along the last axis, which is kept."""
    magnitudes = np.abs(baseline_losses)
    middle = magnitudes.shape[-1] // 2
    medians = np.partition(magnitudes, middle, axis=-1)[..., middle, None]
    return np.asarray(np.maximum(_SCALE_FACTOR * medians, _MIN_SCALE))


def bound_losses(losses: DeviceArray, scales: DeviceArray) -> DeviceArray:
    """Map losses monotonically to (-1, 1), nearly linearly below `scales`."""
    denominators = abs(losses)
    denominators += scales
    return losses / denominators


def combine_raw_and_bounded(raw_p_values: FloatArray, bounded_p_values: FloatArray) -> FloatArray:
    """Apply Simes's rule, which costs almost no power where the two tests agree.

    The raw test remains, because only it detects an effect confined to rows with large losses.
    """
    smaller = np.minimum(raw_p_values, bounded_p_values)
    return np.asarray(np.minimum(2 * smaller, np.maximum(raw_p_values, bounded_p_values)))
