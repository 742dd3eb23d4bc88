"""Fold the input and output processing functions of a MATLAB network into a `Network`."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import BoolArray, FloatArray
from weighin.core.errors import WeighinError
from weighin.io.models.published.matlab_structs import (
    Struct,
    decode_string,
    get_non_empty_cells,
    get_struct_fields,
)
from weighin.network.graph import Layer, Network, OutputTransform

# `genFunction` saves no function names, but only each of these functions has the setting.
_FUNCTIONS_BY_SETTING = {"keep": "removeconstantrows", "ymin": "mapminmax", "ymean": "mapstd"}


class _ProcessingStep(NamedTuple):
    function_name: str
    settings: Struct


class _AffineMap(NamedTuple):
    is_retained: BoolArray  # (raw_column_count,)
    scale: FloatArray  # (retained_column_count,)
    shift: FloatArray  # (retained_column_count,)


def apply_processing_steps(network: Network, net: Struct) -> Network:
    """Return `network` with the processing of `net`, so that it maps raw inputs to raw outputs."""
    input_steps = _read_steps(net, "inputs", "x1")
    output_steps = _read_steps(net, "outputs", "y1")
    if output_steps:
        network = _apply_output_steps(network, output_steps)
    return _apply_input_steps(network, input_steps) if input_steps else network


def _read_generated_steps(net: Struct, port_name: str) -> list[_ProcessingStep]:
    """Read `genFunction`'s structs, such as x1_step1, or its flat names, such as x1_step1_gain."""
    settings_by_number: dict[int, Struct] = defaultdict(dict)
    for name, value in net.items():
        if match := re.fullmatch(rf"{port_name}_step(\d+)(?:_(\w+))?", name):
            settings = {match[2]: value} if match[2] else get_struct_fields(value)
            settings_by_number[int(match[1])] |= settings
    steps = []
    for number, settings in sorted(settings_by_number.items()):
        names = (name for key, name in _FUNCTIONS_BY_SETTING.items() if key in settings)
        steps.append(_ProcessingStep(next(names, f"of {port_name}_step{number}"), settings))
    return steps


def _read_steps(net: Struct, field_name: str, port_name: str) -> list[_ProcessingStep]:
    """Read the steps from `field_name`, or from the variables that `genFunction` generates."""
    if generated_steps := _read_generated_steps(net, port_name):
        return generated_steps
    ports = get_non_empty_cells(net.get(field_name, []))
    port = get_struct_fields(ports[-1]) if ports else {}
    function_names = get_non_empty_cells(port.get("processFcns", []))
    settings_structs = get_non_empty_cells(port.get("processSettings", []))
    steps = (
        _ProcessingStep(decode_string(name), get_struct_fields(settings))
        for name, settings in zip(function_names, settings_structs, strict=True)
    )
    return [step for step in steps if not np.any(step.settings.get("no_change", 0))]


def _compose_steps(steps: list[_ProcessingStep], width: int) -> _AffineMap:
    """Compose `steps` from the last, whose output has `width` columns, to the first."""
    is_retained, scale, shift = np.ones(width, bool), np.ones(width), np.zeros(width)
    for step in reversed(steps):
        settings = {  # MATLAB stores integer values as uint8, whose differences would overflow
            key: np.ravel(value).astype(np.float64)
            for key, value in step.settings.items()
            if value.dtype.kind in "iuf"
        }
        if step.function_name == "removeconstantrows":
            # `genFunction` omits xrows for inputs, so trailing constant columns are unknown.
            kept_indices = settings["keep"].astype(int) - 1
            raw_count = int(settings.get("xrows", settings["keep"]).max())
            is_retained = np.isin(np.arange(raw_count), kept_indices[is_retained])
        else:
            gain, offset = (
                np.broadcast_to(values, is_retained.shape)[is_retained]
                for values in _compute_gain_and_offset(step.function_name, settings)
            )
            scale, shift = scale * gain, scale * offset + shift
    return _AffineMap(is_retained, scale, shift)


def _compute_gain_and_offset(function_name: str, settings: Struct) -> tuple[FloatArray, FloatArray]:
    if function_name not in ("mapminmax", "mapstd"):
        raise WeighinError(
            f"The network uses the processing function {function_name}. Supported functions: "
            "mapminmax, mapstd, removeconstantrows.",
            code="unsupported_matlab_processing",
        )
    is_minmax = function_name == "mapminmax"
    y_origin = settings["ymin" if is_minmax else "ymean"]
    x_origin = settings.get("xoffset", settings.get("xmin" if is_minmax else "xmean"))
    if "gain" in settings:
        return settings["gain"], y_origin - settings["gain"] * x_origin
    x_scale = settings["xmax"] - settings["xmin"] if is_minmax else settings["xstd"]
    y_scale = settings["ymax"] - settings["ymin"] if is_minmax else settings["ystd"]
    is_scaled = np.isfinite(x_scale) & (x_scale != 0)  # MATLAB leaves a constant input unchanged
    gain = np.where(is_scaled, y_scale / np.where(is_scaled, x_scale, 1), 1.0)
    return gain, np.where(is_scaled, y_origin - gain * x_origin, 0.0)


def _apply_output_steps(network: Network, steps: list[_ProcessingStep]) -> Network:
    width, activation = network.widths[-1], network.layers[-1].activation
    _, scale, shift = _compose_steps(steps, width)
    if activation == "softmax":  # it returns probabilities regardless of the target scaling
        return network
    inverse_transform = OutputTransform(width, activation, 0.0, 1 / scale, -shift / scale)
    return replace(network, endings=(inverse_transform,))


def _apply_input_steps(network: Network, steps: list[_ProcessingStep]) -> Network:
    is_retained, scale, shift = _compose_steps(steps, network.widths[0])
    expansion = np.eye(len(is_retained))[:, is_retained]  # a removed column gets zero weights

    def expand_input_weights(layer: Layer) -> Layer:
        input_weights, hidden_weights = np.split(layer.weights, [len(scale)])
        return replace(layer, weights=np.vstack([expansion @ input_weights, hidden_weights]))

    layers = tuple(
        expand_input_weights(layer) if 0 in incoming_weights else layer
        for layer, incoming_weights in zip(network.layers, network.incoming_weights, strict=True)
    )
    return replace(
        network, layers=layers, scale=expansion @ scale + ~is_retained, shift=expansion @ shift
    )
