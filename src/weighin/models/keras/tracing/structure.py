"""The layers of a Keras model, and the graph of their calls."""

import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from weighin.models.containers import list_inputs, map_inputs
from weighin.models.introspection import overrides_methods
from weighin.network.tracing.errors import UnsupportedModelError

NOISE_LAYER_TYPES = ("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise")

# Replaces a layer's call. It receives the layer, and the positional and keyword arguments.
type LayerFunction = Callable[[Any, list[Any], dict[str, Any]], Any]


class _TensorReference(NamedTuple):
    """The `keras_history` of a tensor in a model's configuration."""

    layer_name: str
    call_index: int
    output_index: int


def get_builtin_type_name(layer: object) -> str:
    """Return the class name of a built-in layer, or "" if its class or its call is the user's."""
    layer_type = type(layer)
    module = sys.modules.get(layer_type.__module__)
    is_builtin = (
        layer_type.__module__.startswith("keras.src.")
        and getattr(module, layer_type.__name__, None) is layer_type
        and not overrides_methods(layer, "keras", "call", "__call__")
    )
    return layer_type.__name__ if is_builtin else ""


def list_layers(model: keras.Layer) -> list[keras.Layer]:
    """List `model` and all its nested layers, in depth-first order."""
    layers_by_id: dict[int, keras.Layer] = {}

    def visit_layer(layer: Any) -> None:
        if isinstance(layer, keras.Layer) and id(layer) not in layers_by_id:
            layers_by_id[id(layer)] = layer
            members = layer.layers if isinstance(layer, keras.Model) else vars(layer).values()
            for member in members:
                for child in list_inputs(member):
                    visit_layer(child)

    visit_layer(model)
    return list(layers_by_id.values())


def find_feature_axis(layers: Sequence[keras.Layer]) -> int | None:
    """Return the input axis that the first convolutional or recurrent layer reads as channels."""
    input_axes = [0, 1, 2]
    for layer in layers:
        if get_builtin_type_name(layer) == "Permute" and len(layer.dims) == 2:
            input_axes = [0, *(input_axes[axis] for axis in layer.dims)]
        elif isinstance(layer, keras.layers.RNN) or hasattr(layer, "kernel_size"):
            return input_axes[1 if getattr(layer, "data_format", "") == "channels_first" else 2]
    return None


def get_named_inputs(model: keras.Model) -> dict[str, keras.KerasTensor]:
    """Return the inputs by the keys that the model was built with, or else by tensor name."""
    declared = get_declared_input(model)
    if isinstance(declared, dict):
        return dict(declared)
    return {tensor.name: tensor for tensor in getattr(model, "inputs", None) or ()}


def get_declared_input(model: keras.Model) -> Any:
    return getattr(model, "input", None) if getattr(model, "inputs", None) else None


def name_outputs(model: keras.Model, result: Any) -> Any:
    """Convert a list of outputs to a dict by `model.output_names`, if those are unique."""
    names = getattr(model, "output_names", None) or ()
    is_named_list = isinstance(result, list | tuple) and len(result) == len(set(names))
    return OrderedDict(zip(names, result, strict=True)) if is_named_list else result


def tensor_to_numpy(tensor: Any) -> Any:
    """Convert a back-end tensor to NumPy, with bfloat16 as float32. `None` is preserved."""
    if tensor is None:
        return None
    array = keras.ops.convert_to_numpy(tensor)
    return array if array.dtype.kind in "biufOSU" else array.astype(np.float32)


def run_layers(
    layer: keras.Layer, args: list[Any], kwargs: dict[str, Any], apply_layer: LayerFunction
) -> Any:
    """Evaluate a model or layer, with `apply_layer` replacing the call of each leaf layer."""
    match get_builtin_type_name(layer):
        case "Functional":
            return _run_functional_model(layer, args[0], apply_layer)
        case "Sequential":
            value = args[0]
            for child in layer.layers:
                value = run_layers(child, [value], {}, apply_layer)
            return value
        case _:
            return apply_layer(layer, args, kwargs)


def _run_functional_model(model: keras.Model, inputs: Any, apply_layer: LayerFunction) -> Any:
    try:
        config = model.get_config()
    except Exception as error:
        raise UnsupportedModelError("it has a custom layer that Keras cannot serialize") from error
    calls = {entry["name"]: entry["inbound_nodes"] for entry in config["layers"]}
    operations = {operation.name: operation for operation in model.operations}
    # The call indices of a nested model may count the call that built it, which is not listed.
    references = sorted(_iter_references([list(calls.values()), config["output_layers"]]))
    offsets = {name: call_index + 1 - len(calls[name]) for name, call_index, _ in references}
    if isinstance(inputs, dict):
        inputs = [inputs[name] for name in get_named_inputs(model)]
    input_names = _get_input_layer_names(model, config["input_layers"])
    results = {
        (name, 0): value for name, value in zip(input_names, list_inputs(inputs), strict=True)
    }

    def evaluate_entry(entry: Any) -> Any:
        if (reference := _parse_reference(entry)) is not None:
            name, call_index, output_index = reference
            if (name, call_index) not in results:
                call = calls[name][call_index - offsets[name]]
                args, kwargs = evaluate_entry(list(call["args"])), evaluate_entry(call["kwargs"])
                results[name, call_index] = run_layers(operations[name], args, kwargs, apply_layer)
            return list_inputs(results[name, call_index])[output_index]
        if isinstance(entry, dict) and "class_name" in entry:
            return keras.saving.deserialize_keras_object(entry)
        if isinstance(entry, dict | list | tuple):
            return type(entry)(map_inputs(evaluate_entry, entry))
        return entry

    for name in calls:  # in topological order, so that a deep model causes no deep recursion
        if len(calls[name]) == 1 and name in offsets:
            evaluate_entry([name, offsets[name], 0])
    return evaluate_entry(config["output_layers"])


def _get_input_layer_names(model: keras.Model, input_config: Any) -> list[str]:
    if isinstance(input_config, dict):
        entries = (input_config[key] for key in get_named_inputs(model))
        return [next(_iter_references(entry)).layer_name for entry in entries]
    return [reference.layer_name for reference in _iter_references(input_config)]


def _parse_reference(entry: Any) -> _TensorReference | None:
    if isinstance(entry, dict) and entry.get("class_name") == "__keras_tensor__":
        entry = entry["config"]["keras_history"]
    is_reference = isinstance(entry, list | tuple) and list(map(type, entry)) == [str, int, int]
    return _TensorReference(*entry) if is_reference else None


def _iter_references(entry: Any) -> Iterator[_TensorReference]:
    if (reference := _parse_reference(entry)) is not None:
        yield reference
    elif isinstance(entry, dict | list | tuple):
        for child in list_inputs(entry):
            yield from _iter_references(child)
