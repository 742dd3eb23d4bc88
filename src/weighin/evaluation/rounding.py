"""An upper bound on the floating-point error of linked predictions."""

from dataclasses import dataclass

import numpy as np

from weighin.core.arrays import BoolArray, DeviceArray, FloatArray, get_namespace, to_device

_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)
_UNDERFLOW_LOGIT = -80
_MAX_EXPONENT = 100
_SAFETY_FACTOR = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class RoundingBound:
    output_means: FloatArray
    output_stds: FloatArray
    model_epsilon: float  # relative error of the model's internal sums
    output_epsilon: float  # relative error of the outputs that it returns
    has_recovered_logits: bool  # whether any logit is computed from probabilities
    is_recovered_log_odds: BoolArray  # per output: whether it comes from a single probability

    def compute_error(self, predictions: DeviceArray) -> DeviceArray:
        xp = get_namespace(predictions)
        means = to_device(self.output_means, predictions)
        magnitudes = xp.abs(predictions - means) + to_device(self.output_stds, predictions)
        error = max(self.model_epsilon, _FLOAT32_EPSILON) * magnitudes
        error += self.model_epsilon * xp.abs(predictions)
        if self.is_recovered_log_odds.any():  # a probability near 1 loses the logit's digits
            epsilons = to_device(self.output_epsilon * self.is_recovered_log_odds, predictions)
            error += epsilons * (1 + xp.exp(xp.clip(predictions, None, _MAX_EXPONENT)))
        if self.has_recovered_logits:  # a probability near 0 may have underflowed
            error[xp.min(predictions, axis=1) < _UNDERFLOW_LOGIT] = xp.inf
        return _SAFETY_FACTOR * error
