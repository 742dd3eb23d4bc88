"""Determine which axis of a sequence input a PyTorch module treats as variables."""

from typing import Any

import numpy as np
import torch

from weighin.core.arrays import Array
from weighin.core.prediction_meter import charge_predictions
from weighin.data.conversion import to_numpy
from weighin.models.capabilities import ModelInputs
from weighin.models.containers import list_inputs, map_inputs
from weighin.models.torch.runner import TorchRunner

_SEQUENCE_LAYER_TYPES = (torch.nn.Conv1d, torch.nn.RNNBase)


def find_sequence_layer(module: Any) -> Any | None:
    """Return the first convolutional or recurrent layer of `module`."""
    layers = (layer for layer in module.modules() if isinstance(layer, _SEQUENCE_LAYER_TYPES))
    return next(layers, None)


def count_sequence_variables(module: Any) -> int | None:
    """Return the input channel count of the first convolutional or recurrent layer."""
    # An exported module has parameters, but no layer classes.
    for qualified_name, weight in module.named_parameters():
        layer_name, _, name = qualified_name.rpartition(".")
        if name == "weight_ih_l0" or (name == "weight" and weight.ndim == 3):
            layer = dict(module.named_modules()).get(layer_name)
            return int(getattr(layer, "in_channels", weight.shape[1]))
    return None


def detect_variable_axis(runner: TorchRunner, layer: Any, inputs: ModelInputs) -> int | None:
    """Perturb element [:, 0, 1] of the sequence, and find the channel of `layer` that changes.

    Channel 0 implies that axis 1 indexes the variables, and channel 1 implies axis 2.
    """
    baseline = _record_layer_input(runner, layer, inputs, offset=0)
    perturbed = _record_layer_input(runner, layer, inputs, offset=1)
    channel_axis = 1 if isinstance(layer, torch.nn.Conv1d) else -1
    deltas = np.abs(perturbed - baseline).swapaxes(0, channel_axis)
    channel_deltas = deltas.reshape(len(deltas), -1).sum(axis=1)
    if channel_deltas.max() <= 0.5 * channel_deltas.sum():
        return None
    return {0: 1, 1: 2}.get(int(channel_deltas.argmax()))


def _record_layer_input(runner: TorchRunner, layer: Any, inputs: ModelInputs, offset: int) -> Array:
    inputs = map_inputs(np.array, inputs)
    sequence = next(array for array in list_inputs(inputs) if array.ndim == 3)
    sequence[:, 0, 1] += offset
    charge_predictions(len(sequence))
    layer_inputs: list[torch.Tensor] = []
    hook = layer.register_forward_pre_hook(
        lambda _, arguments: layer_inputs.append(arguments[0].data.clone())
    )
    try:
        runner.predict(inputs)
    finally:
        hook.remove()
    return to_numpy(layer_inputs[-1]) if layer_inputs else np.zeros((1, 1))
