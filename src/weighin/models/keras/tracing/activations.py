"""Recognizes the activation function of a Keras layer by identity."""

import sys

import keras

_PARAMETER_FREE_NAMES = (
    "relu", "elu", "selu", "sigmoid", "tanh", "silu", "softplus", "mish", "softmax", "log_softmax",
)  # fmt: skip
# JAX and PyTorch have other defaults for some of these.
_KERAS_NAMES = (*_PARAMETER_FREE_NAMES, "linear", "gelu", "leaky_relu", "glu")
_OTHER_MODULE_NAMES = ("jax.nn", "torch", "torch.nn.functional")


def find_activation_name(function: object) -> str | None:
    """Return the name of an activation function of Keras or of a back end, or else `None`."""
    namespaces: list[tuple[object, tuple[str, ...]]]
    namespaces = [(keras.activations, _KERAS_NAMES), (keras.ops, _KERAS_NAMES)]
    if tensorflow := sys.modules.get("tensorflow"):
        namespaces.append((tensorflow.nn, _KERAS_NAMES))
    namespaces += [(sys.modules.get(name), _PARAMETER_FREE_NAMES) for name in _OTHER_MODULE_NAMES]
    for namespace, names in namespaces:
        for name in names:
            if getattr(namespace, name, None) is function:
                return name
    return None
