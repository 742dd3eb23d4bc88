"""Export a study's networks as a table of weights, in the format that `load_model` reads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from weighin.core.errors import WeighinError
from weighin.training.trained_network import TrainedNetwork

_BIAS_LABEL = "Bias"


def build_weight_table(models: Sequence[object]) -> pd.DataFrame:
    """Return one row per neuron. The inputs are the encoded and standardized columns."""
    networks = [model for model in models if isinstance(model, TrainedNetwork)]
    if not networks or len(networks) < len(models):
        raise WeighinError(
            "Only the networks that weighin trains can be saved as a table of weights.",
            code="unsupported_weight_table",
        )
    tables = {number: _tabulate_network(model) for number, model in enumerate(networks, 1)}
    combined = pd.concat(tables, names=["Network", "Neuron"])
    # `concat` appends the categories that the first network lacks, but inputs must come first.
    first_columns = tables[1].columns
    final_names = list(first_columns[first_columns.get_loc(_BIAS_LABEL) :])
    return combined[[*(name for name in combined if name not in final_names), *final_names]]


def _tabulate_network(model: TrainedNetwork) -> pd.DataFrame:
    *hidden_layers, output_layer = model.network.layers
    if not hidden_layers:  # a linear model is written as one hidden neuron per output
        hidden_layers = [output_layer]
        identity = np.eye(len(output_layer.bias))
        output_layer = replace(output_layer, weights=identity, bias=0 * output_layer.bias)
    input_names = [
        f"{name} (input)" if name == _BIAS_LABEL else name for name in model.encoder.encoded_names
    ]
    layer_tables = []
    for depth, layer in enumerate(hidden_layers, 1):
        prefix = f"H{depth}." if len(hidden_layers) > 1 else "H"
        neuron_names = [f"{prefix}{number}" for number in range(1, len(layer.bias) + 1)]
        layer_tables.append(pd.DataFrame(layer.weights.T, neuron_names, input_names))
        input_names = neuron_names
    hidden_table = pd.concat(layer_tables)
    hidden_table[_BIAS_LABEL] = np.concatenate([layer.bias for layer in hidden_layers])
    output_names = [f"Output {number}" for number in range(1, len(output_layer.bias) + 1)]
    output_table = pd.DataFrame(
        np.vstack([output_layer.weights, output_layer.bias]),
        [*input_names, _BIAS_LABEL],
        output_names if len(output_names) > 1 else ["Output"],
    )
    return pd.concat([hidden_table, output_table], axis=1)
