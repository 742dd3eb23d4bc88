"""Activation functions and their derivatives.

The elementwise formulas use only arithmetic and the primitives defined first. The Numba back end
overloads those primitives for SIMD registers, so NumPy and the compiled kernel share each formula.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from weighin.core.validation import check_choice

type Operand = Any  # a NumPy array, a scalar or a SIMD register
type Activation = Callable[[Operand, Operand], Operand]  # of the preactivation and the slope
type Derivative = Callable[[Operand, Operand, Operand], Operand]

_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772
_GELU_LINEAR_COEFFICIENT = 2 * (2 / np.pi) ** 0.5
_GELU_CUBIC_COEFFICIENT = 0.044715
# Exponents are clipped to these bounds to prevent overflow in float32.
_MAX_MISH_EXPONENT = 20.0
_MAX_EXPONENT = 80.0


def maximum(a: Operand, b: Operand) -> Operand:
    return np.maximum(a, b)


def minimum(a: Operand, b: Operand) -> Operand:
    return np.minimum(a, b)


def exp(z: Operand) -> Operand:
    with np.errstate(over="ignore"):
        return np.exp(z)


def log1p(t: Operand) -> Operand:
    """Compute log(1 + t) for `t` in [0, 1]."""
    return np.log1p(t)


def normal_cdf(z: Operand) -> Operand:
    from scipy.special import ndtr

    return ndtr(z)


# All activations share one signature, but only leaky_relu and elu use the layer's `slope`.


def identity(z: Operand, slope: Operand) -> Operand:
    return z


def relu(z: Operand, slope: Operand) -> Operand:
    return maximum(z, 0.0)


def leaky_relu(z: Operand, slope: Operand) -> Operand:
    return maximum(z, 0.0) + slope * minimum(z, 0.0)


def elu(z: Operand, slope: Operand) -> Operand:
    return maximum(z, 0.0) + slope * (exp(minimum(z, 0.0)) - 1.0)


def selu(z: Operand, slope: Operand) -> Operand:
    return _SELU_SCALE * elu(z, _SELU_ALPHA)


def sigmoid(z: Operand, slope: Operand = None) -> Operand:
    return 1.0 / (1.0 + exp(-1.0 * z))


def tanh(z: Operand, slope: Operand) -> Operand:
    return 1.0 - 2.0 / (1.0 + exp(2.0 * z))


def silu(z: Operand, slope: Operand) -> Operand:
    return z / (1.0 + exp(-1.0 * z))


def gelu(z: Operand, slope: Operand) -> Operand:
    return z * normal_cdf(z)


def gelu_tanh(z: Operand, slope: Operand) -> Operand:
    gate_logit = _GELU_LINEAR_COEFFICIENT * z * (1.0 + _GELU_CUBIC_COEFFICIENT * z * z)
    return z * sigmoid(gate_logit, slope)


def softplus(z: Operand, slope: Operand) -> Operand:
    return maximum(z, 0.0) + log1p(exp(minimum(z, -1.0 * z)))


def mish(z: Operand, slope: Operand) -> Operand:
    exp_z = exp(minimum(z, _MAX_MISH_EXPONENT))
    numerator = exp_z * (exp_z + 2.0)
    return z * numerator / (numerator + 2.0)


def layer_norm(z: Operand, epsilon: Operand) -> Operand:
    centered = z - z.mean(axis=-1, keepdims=True)
    return centered / compute_layer_std(centered, epsilon)


def compute_layer_std(z: Operand, epsilon: Operand) -> Operand:
    """Compute the divisor of layer normalization for each row of `z`."""
    return np.sqrt(z.var(axis=-1, keepdims=True) + epsilon)


def log_softmax(z: Operand, slope: Operand = None) -> Operand:
    shifted = z - z.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def exponential(z: Operand, slope: Operand = None) -> Operand:
    return exp(minimum(z, _MAX_EXPONENT))


def softmax(z: Operand, slope: Operand = None) -> Operand:
    probabilities = z - z.max(axis=-1, keepdims=True)
    np.exp(probabilities, out=probabilities)
    probabilities /= probabilities.sum(axis=-1, keepdims=True)
    return probabilities


def _differentiate_gelu_tanh(z: Operand, h: Operand, slope: Operand) -> Operand:
    linear, cubic = _GELU_LINEAR_COEFFICIENT, _GELU_CUBIC_COEFFICIENT
    gate = sigmoid(linear * z * (1 + cubic * z * z))
    return gate + h * (1 - gate) * linear * (1 + 3 * cubic * z * z)


def _differentiate_mish(z: Operand, h: Operand, slope: Operand) -> Operand:
    gate = np.tanh(softplus(z, slope))
    return gate + z * (1 - gate * gate) * sigmoid(z)


ELEMENTWISE_ACTIVATIONS: dict[str, Activation] = {
    "identity": identity,
    "relu": relu,
    "leaky_relu": leaky_relu,
    "elu": elu,
    "selu": selu,
    "sigmoid": sigmoid,
    "tanh": tanh,
    "silu": silu,
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "softplus": softplus,
    "mish": mish,
}
OUTPUT_ACTIVATIONS: dict[str, Activation] = ELEMENTWISE_ACTIVATIONS | {
    "softmax": softmax,
    "log_softmax": log_softmax,
    "exp": exponential,
}
LAYER_OPERATIONS: dict[str, Activation] = OUTPUT_ACTIVATIONS | {
    "layer_norm": layer_norm,
    "product": identity,
}

# Functions of the preactivation z and the activation h.
DERIVATIVES: dict[str, Derivative] = {
    "identity": lambda z, h, slope: 1.0,
    "relu": lambda z, h, slope: z > 0,
    "leaky_relu": lambda z, h, slope: (z > 0) + (z <= 0) * slope,
    "elu": lambda z, h, slope: (z > 0) + (z <= 0) * (h + slope),
    "selu": lambda z, h, slope: np.where(z > 0, _SELU_SCALE, h + _SELU_SCALE * _SELU_ALPHA),
    "sigmoid": lambda z, h, slope: h * (1 - h),
    "tanh": lambda z, h, slope: 1 - h * h,
    "silu": lambda z, h, slope: h + sigmoid(z) * (1 - h),
    "gelu": lambda z, h, slope: normal_cdf(z) + z * np.exp(-z * z / 2) / (2 * np.pi) ** 0.5,
    "gelu_tanh": _differentiate_gelu_tanh,
    "softplus": lambda z, h, slope: sigmoid(z),
    "mish": _differentiate_mish,
}

# The names that scikit-learn, Keras and MATLAB use.
ACTIVATION_ALIASES = {
    "linear": "identity",
    "purelin": "identity",
    "logistic": "sigmoid",
    "logsig": "sigmoid",
    "tansig": "tanh",
    "poslin": "relu",
    "swish": "silu",
}
SOFTPLUS_THRESHOLD = 20  # above it, softplus(z) and z differ by less than float32's precision
DEFAULT_SLOPES = {"leaky_relu": 0.01, "elu": 1.0}


def resolve_activation(name: str, allowed: Collection[str]) -> str:
    """Return the canonical form of `name`, or raise `WeighinError` if it is not in `allowed`."""
    canonical_name = ACTIVATION_ALIASES.get(name, name)
    check_choice("activation", canonical_name, allowed)
    return canonical_name
