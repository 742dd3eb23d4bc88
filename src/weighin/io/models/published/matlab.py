"""Read MATLAB's `IW`, `LW` and `b` from separate .mat variables or from a saved network."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.errors import WeighinError, format_list
from weighin.io.models.activation_options import ActivationOption
from weighin.io.models.published.matlab_scaling import apply_processing_steps
from weighin.io.models.published.matlab_structs import (
    Struct,
    decode_string,
    get_non_empty_cells,
    get_struct_fields,
)
from weighin.io.models.published.model import (
    PublishedModel,
    PublishedWeights,
    build_published_model,
)
from weighin.network.graph import WeightsBySource

_PARAMETER_NAME = re.compile(r"(?i)(?:net_?)?(?P<kind>IW|LW|b)_?(?P<layer>\d)?_?(?P<source>\d)?")
_SAVE_HINT = "In MATLAB, run: s = struct(net); save('net.mat', 's', '-v7')"


class _ParameterKind(StrEnum):
    INPUT_WEIGHTS = "IW"
    LAYER_WEIGHTS = "LW"
    BIAS = "B"


class _Parameter(NamedTuple):
    kind: _ParameterKind
    layer_number: int
    source_number: int  # of an input or of a layer, depending on `kind`
    values: FloatArray


def read_matlab_model(
    path: Path, activation: ActivationOption, output_activation: str | None
) -> PublishedModel:
    net = _load_network_struct(path)
    model = build_published_model(_extract_weights(net, path), activation, output_activation)
    return replace(model, network=apply_processing_steps(model.network, net))


def _load_network_struct(path: Path) -> Struct:
    """Return the fields of the network in the file, or all its variables if it has no network."""
    from scipy.io import loadmat
    from scipy.io.matlab import matfile_version

    if matfile_version(path)[0] > 1:
        raise WeighinError(
            f"{path} uses the -v7.3 format, which is not supported. {_SAVE_HINT}",
            code="unsupported_matlab_version",
        )
    variables = {name: value for name, value in loadmat(path).items() if not name.startswith("__")}
    structs = {name: get_struct_fields(value) for name, value in variables.items()}
    network_names = [name for name, fields in structs.items() if {"IW", "LW"} <= set(fields)]
    if len(network_names) > 1:
        raise WeighinError(
            f"{path} contains several networks: {format_list(network_names)}. Save one of them "
            "separately.",
            code="multiple_networks",
        )
    return structs[network_names[0]] if network_names else variables


def _extract_weights(net: Struct, path: Path) -> PublishedWeights:
    weights: dict[int, WeightsBySource] = defaultdict(dict)
    biases: dict[int, FloatArray] = {}
    for kind, layer_number, source_number, values in _iter_parameters(net):
        if kind == _ParameterKind.BIAS:
            biases[layer_number] = values
        elif kind == _ParameterKind.LAYER_WEIGHTS and source_number < layer_number:
            weights[layer_number][source_number] = values.T
        elif kind == _ParameterKind.INPUT_WEIGHTS and source_number <= 1:
            weights[layer_number][0] = values.T
        else:
            raise WeighinError(
                f"{path} has feedback connections or several inputs; expected a feedforward "
                "network with one input.",
                code="unsupported_architecture",
            )
    layer_numbers = sorted(weights)
    if 0 not in weights.get(1, {}) or layer_numbers != list(range(1, len(weights) + 1)):
        raise WeighinError(
            f"{path} must contain IW and LW; its variables are: {format_list(net) or 'none'}. "
            f"{_SAVE_HINT}",
            code="no_weights",
        )
    if any(np.any(net.get(name, 0)) for name in ("numInputDelays", "numLayerDelays")):
        raise WeighinError(
            f"{path} has time delays; expected a feedforward network.", code="unsupported_delays"
        )
    incoming_weights = [weights[number] for number in layer_numbers]
    _align_layer_weights(incoming_weights, path)
    if "b" in net and net["b"].dtype == object:  # an empty cell declares a layer without biases
        for number in set(layer_numbers) - biases.keys():
            biases[number] = np.zeros(next(iter(weights[number].values())).shape[1])
    activations = [
        decode_string(get_struct_fields(layer)["transferFcn"])
        for layer in get_non_empty_cells(net.get("layers", []))
    ]
    return PublishedWeights(
        incoming_weights, [biases.get(number) for number in layer_numbers], activations=activations
    )


def _iter_parameters(net: Struct) -> Iterator[_Parameter]:
    """Yield the parameters from cell arrays, or from variables with names such as LW2_1."""
    matches = {name: match for name in net if (match := _PARAMETER_NAME.fullmatch(name))}
    # LW1 and LW2 enumerate the matrices, whereas LW2_1 specifies a layer and its source.
    has_enumerated_names = any(
        match["kind"].upper() == _ParameterKind.LAYER_WEIGHTS and match["layer"] == "1"
        for match in matches.values()
    )
    for name, match in matches.items():
        kind, value = _ParameterKind(match["kind"].upper()), net[name]
        if value.dtype == object:
            cell_array = value.reshape(-1, 1) if kind == _ParameterKind.BIAS else value
            for (layer_index, source_index), cell in np.ndenumerate(cell_array):
                if cell.size:
                    yield _Parameter(kind, layer_index + 1, source_index + 1, cell)
        elif kind == _ParameterKind.LAYER_WEIGHTS:
            layer_number = int(match["layer"]) + has_enumerated_names if match["layer"] else 2
            yield _Parameter(kind, layer_number, int(match["source"] or layer_number - 1), value)
        else:
            yield _Parameter(kind, int(match["layer"] or 1), int(match["source"] or 1), value)


def _align_layer_weights(incoming_weights: list[WeightsBySource], path: Path) -> None:
    """Transpose in place the vectors that were saved as columns, and check each fan-in."""
    for layer_number, weights in enumerate(incoming_weights, 1):
        for source in weights.keys() - {0}:
            neuron_count = next(iter(incoming_weights[source - 1].values())).shape[1]
            if weights[source].shape == (1, neuron_count):
                weights[source] = weights[source].T
            if len(weights[source]) != neuron_count:
                raise WeighinError(
                    f"In {path}, layer {layer_number} has {len(weights[source])} inputs, but "
                    f"layer {source} has {neuron_count} neurons. Each weight matrix must have one "
                    "row per neuron of its layer.",
                    code="layer_shape_mismatch",
                )
