"""The output activation and the training loss for each target type."""

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.target_types import TargetType
from weighin.metrics.losses import (
    compute_binary_log_loss,
    compute_multiclass_log_loss,
    compute_poisson_deviance,
    compute_squared_error,
)
from weighin.network.activations import OUTPUT_ACTIVATIONS
from weighin.stats.survival import (
    compute_breslow_targets,
    compute_cox_loss,
    compute_martingale_residuals,
)

OUTPUT_ACTIVATION_NAMES = {
    TargetType.REGRESSION: "identity",
    TargetType.COUNTS: "exp",
    TargetType.SURVIVAL: "identity",
    TargetType.BINARY: "sigmoid",
    TargetType.MULTICLASS: "softmax",
}
_MAX_LOG_RATE = 10  # bounds the gradient of the Poisson loss


def apply_output_activation(target_type: TargetType, preactivations: FloatArray) -> FloatArray:
    activation = OUTPUT_ACTIVATIONS[OUTPUT_ACTIVATION_NAMES[target_type]]
    return np.asarray(activation(preactivations, None))


def compute_losses(target_type: TargetType, Y: FloatArray, outputs: FloatArray) -> FloatArray:
    """Return each row's negative log-likelihood, up to an additive constant."""
    outputs = outputs.astype(np.float64)
    match target_type:
        case TargetType.SURVIVAL:
            log_risks = outputs - outputs.mean()  # the loss is shift-invariant, so the mean drifts
            terms = compute_cox_loss(compute_breslow_targets(Y, log_risks), log_risks)
        case TargetType.BINARY:
            terms = compute_binary_log_loss(Y, outputs)
        case TargetType.MULTICLASS:
            terms = compute_multiclass_log_loss(Y, outputs)
        case TargetType.COUNTS:
            terms = compute_poisson_deviance(Y, outputs) / 2
        case _:
            terms = compute_squared_error(Y, outputs) / 2
    return np.asarray(terms.sum(axis=1))


def compute_loss_gradients(
    target_type: TargetType, Y: FloatArray, preactivations: FloatArray
) -> FloatArray:
    """Differentiate `compute_losses` with respect to the last layer's `preactivations`."""
    if target_type is TargetType.SURVIVAL:
        log_risks = preactivations - preactivations.mean()
        residuals = compute_martingale_residuals(compute_breslow_targets(Y, log_risks), log_risks)
        return np.asarray(-residuals, preactivations.dtype)
    if target_type is TargetType.COUNTS:
        preactivations = np.minimum(preactivations, _MAX_LOG_RATE)
    return np.asarray(apply_output_activation(target_type, preactivations) - Y)


def compute_output_offset(target_type: TargetType, Y: FloatArray) -> FloatArray:
    """Return the bias that predicts the class priors, which is needed to learn rare classes."""
    if not target_type.is_classification:
        return np.zeros(1 if target_type is TargetType.SURVIVAL else Y.shape[1], np.float32)
    priors = (Y.sum(axis=0) + 0.5) / (len(Y) + 1)
    odds = priors / (1 - priors) if target_type is TargetType.BINARY else priors
    return np.asarray(np.log(odds), np.float32)
