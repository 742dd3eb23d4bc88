"""Reverse-mode differentiation on each Keras back end."""

from collections.abc import Callable
from typing import Any

import keras

from weighin.models.jacobians import GradientsByOutput


def compute_gradients(function: Callable[..., Any], inputs: list[Any]) -> GradientsByOutput:
    """Differentiate each column of `function(*inputs)` with respect to each input."""
    return _GRADIENT_FUNCTIONS[keras.backend.backend()](function, inputs)


def _compute_jax_gradients(function: Callable[..., Any], inputs: list[Any]) -> GradientsByOutput:
    import jax

    outputs, pullback = jax.vjp(function, *inputs)
    zeros = jax.numpy.zeros_like(outputs)
    return [pullback(zeros.at[:, index].set(1)) for index in range(outputs.shape[1])]


def _compute_tensorflow_gradients(
    function: Callable[..., Any], inputs: list[Any]
) -> GradientsByOutput:
    import tensorflow as tf

    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        columns = tf.unstack(function(*inputs), axis=1)
    return [tape.gradient(column, inputs) for column in columns]


def _compute_torch_gradients(function: Callable[..., Any], inputs: list[Any]) -> GradientsByOutput:
    from weighin.models.torch import autograd

    return autograd.compute_gradients(function, inputs)


_GRADIENT_FUNCTIONS = {
    "jax": _compute_jax_gradients,
    "tensorflow": _compute_tensorflow_gradients,
    "torch": _compute_torch_gradients,
}
