"""Observe whether the outputs of a Keras model come from a sigmoid or a softmax."""

from typing import Any

import keras

from weighin.core.arrays import Array
from weighin.models.capabilities import HeadNames, ModelInputs
from weighin.models.keras.runner import KerasRunner
from weighin.models.keras.tracing.structure import get_builtin_type_name, tensor_to_numpy
from weighin.models.outputs import stack_outputs
from weighin.models.sigmoid_output import are_recorded_values

_SIGMOID_FUNCTIONS = (keras.activations.sigmoid, keras.activations.softmax)


def has_sigmoid_output(runner: KerasRunner, inputs: ModelInputs, heads: HeadNames) -> bool:
    recorded: list[Array] = []

    def record_layer(layer: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        output = layer(*args, **kwargs)
        inner_layer = layer.layer if type(layer) is keras.layers.TimeDistributed else layer
        activation = getattr(inner_layer, "activation", None)
        type_name = get_builtin_type_name(inner_layer)
        is_sigmoid = activation in _SIGMOID_FUNCTIONS or type_name in ("Sigmoid", "Softmax")
        if is_sigmoid and not isinstance(inner_layer, keras.layers.RNN):
            recorded.append(tensor_to_numpy(output))
        return output

    result = runner.predict_by_layer(inputs, record_layer)
    return are_recorded_values(stack_outputs(result, heads), recorded)
