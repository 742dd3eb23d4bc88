"""Build networks from files that contain only arrays: .npz archives and state dicts."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice, pairwise

from weighin.core.arrays import Array
from weighin.core.errors import WeighinError, format_list
from weighin.core.option_names import format_option
from weighin.core.validation import check_choice
from weighin.data.conversion import to_numpy
from weighin.io.models.activation_options import ActivationOption, expand_activations
from weighin.network.activations import ACTIVATION_ALIASES, OUTPUT_ACTIVATIONS
from weighin.network.graph import Network
from weighin.network.tracing.builder import GraphBuilder
from weighin.network.tracing.errors import UnsupportedModelError
from weighin.network.tracing.lowering import lower_graph

type _StateDict = Mapping[str, object]
type _ModuleParameters = dict[str, Array]  # such as "weight" and "bias"
type _WeightShapes = Mapping[str, tuple[int, ...]]  # module name to (fan_out, fan_in)

_CONVENTIONAL_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
_BATCH_NORM_EPSILON = 1e-5  # PyTorch's default; a state dict does not store it
_EXPORT_HINT = "Export the model to ONNX, or pass the module from Python."


def build_network_from_npz(
    arrays: Mapping[str, Array], activation: ActivationOption, output_activation: str | None
) -> Network:
    """Build a network from (fan_in, fan_out) matrices and optional biases, ordered by name."""
    if any(name.endswith(".weight") for name in arrays):
        return build_network_from_checkpoint(arrays, activation, output_activation)
    names = list(arrays)
    if all(map(_extract_integers, names)):
        names.sort(key=_extract_integers)
    weights = [arrays[name] for name in names if arrays[name].ndim == 2]
    biases = [arrays[name] for name in names if arrays[name].ndim < 2]
    hidden_activations = _resolve_hidden_activations(activation, len(weights))
    return Network.from_weights(
        weights, biases or None, hidden_activations, output_activation or "identity"
    )


def build_network_from_checkpoint(
    checkpoint: _StateDict, activation: ActivationOption, output_activation: str | None
) -> Network:
    """Build a network from a PyTorch state dict of `Linear` and `BatchNorm1d` layers."""
    modules = _group_by_module(_select_state_dict(checkpoint))
    layer_names = _infer_layer_order(
        {name: module["weight"].shape for name, module in modules.items() if _is_linear(module)}
    )
    other_names = [name for name in modules if name not in layer_names]
    if unsupported_names := [name for name in other_names if "running_mean" not in modules[name]]:
        raise WeighinError(
            "The state dict contains modules other than Linear and BatchNorm1d: "
            f"{format_list(unsupported_names, 4)}. {_EXPORT_HINT}",
            code="unsupported_state_dict_module",
        )
    activations = _resolve_hidden_activations(activation, len(layer_names))
    activations.append(output_activation or "identity")
    for name in activations:
        check_choice("activation", name, [*OUTPUT_ACTIVATIONS, *ACTIVATION_ALIASES])
    batch_norm_names = _assign_batch_norms(other_names, layer_names)
    _reject_possible_embeddings(modules, layer_names, batch_norm_names)

    builder = GraphBuilder([modules[layer_names[0]]["weight"].shape[1:]])
    tensor = builder.inputs[0]
    try:
        for layer_name, activation_name in zip(layer_names, activations, strict=True):
            layer = modules[layer_name]
            tensor = builder.apply_dense(tensor, layer["weight"].T, layer.get("bias"))
            if layer_name in batch_norm_names:
                batch_norm = modules[batch_norm_names[layer_name]]
                tensor = tensor.normalize(
                    batch_norm["running_mean"],
                    batch_norm["running_var"] + _BATCH_NORM_EPSILON,
                    batch_norm.get("weight"),
                    batch_norm.get("bias"),
                )
            tensor = builder.apply_activation(tensor, activation_name)
        return lower_graph(builder, [tensor]).network
    except UnsupportedModelError as error:
        raise WeighinError(
            f"The state dict is not a sequential network: {error}.", code="unsupported_architecture"
        ) from None


def _resolve_hidden_activations(activation: ActivationOption, layer_count: int) -> list[str]:
    if not layer_count:
        raise WeighinError("The file contains no weight matrix.", code="no_weights")
    if layer_count > 1 and not activation:
        example = format_option("activation='relu'")
        raise WeighinError(
            "The file contains weights but no activation functions. Pass the activation that the "
            f"model was trained with, such as {example}.",
            code="activation_required",
        )
    return expand_activations(activation or [], layer_count - 1)


def _select_state_dict(checkpoint: _StateDict) -> _StateDict:
    """Return the only state dict in `checkpoint`, or the one under a conventional key."""
    state_dicts = dict(_iter_state_dicts(checkpoint, ""))
    if len(state_dicts) <= 1:
        return next(iter(state_dicts.values()), checkpoint)
    conventional_keys = [key for key in state_dicts if key in _CONVENTIONAL_CHECKPOINT_KEYS]
    if len(conventional_keys) != 1:
        raise WeighinError(
            f"The file contains several state dicts: {format_list(state_dicts)}. Save one of them "
            "separately, or pass the module from Python.",
            code="multiple_state_dicts",
        )
    return state_dicts[conventional_keys[0]]


def _iter_state_dicts(node: object, key_path: str) -> Iterator[tuple[str, _StateDict]]:
    if not isinstance(node, Mapping):
        return
    tensors = {name: value for name, value in node.items() if hasattr(value, "shape")}
    if any(str(name).rpartition(".")[2] == "weight" for name in tensors):
        yield key_path, tensors
        return
    for name, child in node.items():
        yield from _iter_state_dicts(child, f"{key_path}/{name}".removeprefix("/"))


def _group_by_module(state_dict: _StateDict) -> dict[str, _ModuleParameters]:
    modules: dict[str, _ModuleParameters] = defaultdict(dict)
    for key, tensor in state_dict.items():
        module_name, _, parameter_name = key.rpartition(".")
        modules[module_name][parameter_name] = to_numpy(tensor)
    return dict(modules)


def _is_linear(module: _ModuleParameters) -> bool:
    return set(module) <= {"weight", "bias"} and getattr(module.get("weight"), "ndim", 0) == 2


def _reject_possible_embeddings(
    modules: Mapping[str, _ModuleParameters],
    layer_names: list[str],
    batch_norm_names: Mapping[str, str],
) -> None:
    """Raise for a matrix without a bias, which is also how an `Embedding` is stored.

    It must be a `Linear` if it continues a numbered series of layers, or is batch-normalized.
    """
    continuing_names = {
        pair[1] for pair in pairwise(layer_names) if _is_numbered_series(list(pair))
    }
    linear_names = continuing_names | batch_norm_names.keys()
    names = [
        name for name in layer_names if "bias" not in modules[name] and name not in linear_names
    ]
    if names:
        raise WeighinError(
            f"In the state dict, {format_list(names, 4)} has no bias, so it may be an Embedding or "
            f"a Linear layer. {_EXPORT_HINT}",
            code="ambiguous_state_dict_module",
        )


def _extract_integers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]


def _is_numbered_series(names: list[str]) -> bool:
    return len({re.sub(r"\d+", "", name) for name in names}) <= 1


def _infer_layer_order(shapes: _WeightShapes) -> list[str]:
    """Return the only order with compatible shapes. Layers of equal shape are sorted by number."""
    numeric_order = sorted(shapes, key=_extract_integers)
    if _is_numbered_series(numeric_order) and all(
        shapes[previous][0] == shapes[current][1] for previous, current in pairwise(numeric_order)
    ):
        return numeric_order
    orders = list(islice(_iter_compatible_orders(shapes, []), 2))
    equal_shape_groups = (
        [name for name in shapes if shapes[name] == shape] for shape in set(shapes.values())
    )
    if len(orders) != 1 or not all(map(_is_numbered_series, equal_shape_groups)):
        descriptions = (
            f"{name} ({fan_in} to {fan_out})" for name, (fan_out, fan_in) in shapes.items()
        )
        raise WeighinError(
            "The shapes in the state dict do not determine a unique layer order: "
            f"{format_list(descriptions)}. {_EXPORT_HINT}",
            code="ambiguous_layer_order",
        )
    return orders[0]


def _iter_compatible_orders(shapes: _WeightShapes, prefix: list[str]) -> Iterator[list[str]]:
    remaining = [name for name in shapes if name not in prefix]
    if not remaining:
        yield prefix
    successors = [
        name for name in remaining if not prefix or shapes[name][1] == shapes[prefix[-1]][0]
    ]
    for shape in dict.fromkeys(shapes[name] for name in successors):
        first = min((name for name in successors if shapes[name] == shape), key=_extract_integers)
        yield from _iter_compatible_orders(shapes, [*prefix, first])


def _assign_batch_norms(batch_norm_names: list[str], layer_names: list[str]) -> dict[str, str]:
    """Map each linear layer to the batch normalization with the next index in a `Sequential`."""
    predecessors = {
        re.sub(r"\d+$", lambda match: str(int(match[0]) + 1), name): name for name in layer_names
    }
    unassigned_names = [
        name
        for name in batch_norm_names
        if name not in predecessors or not re.search(r"(^|\.)\d+$", name)
    ]
    if unassigned_names:
        raise WeighinError(
            "The state dict does not determine the position of the batch normalization "
            f"{format_list(unassigned_names, 4)}. {_EXPORT_HINT}",
            code="ambiguous_batch_norm_position",
        )
    return {predecessors[name]: name for name in batch_norm_names}
