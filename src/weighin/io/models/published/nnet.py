"""Parse R's `coef(nnet)` or `summary(nnet)`, saved as a column, a row or console output."""

import re
from itertools import product

import numpy as np
import pandas as pd

from weighin.core.arrays import FloatArray
from weighin.core.errors import WeighinError
from weighin.io.models.published.model import PublishedWeights
from weighin.io.tables.cell_grid import CellGrid
from weighin.io.tables.number_formats import (
    infer_decimal_mark,
    is_numeric_text,
    parse_numbers_leniently,
)

type _Connection = tuple[str, str]  # source node, destination node

_CONNECTION_LABEL = re.compile(r"(.+)->(h\d+|o\d*)")
_BIAS_NODE = "b"


def parse_nnet_weights(grid: CellGrid) -> PublishedWeights | None:
    """Return the weights in `grid`, or `None` if no cell labels a connection, as "i1->h1" does."""
    weights: dict[_Connection, float] = {}
    pending: list[_Connection] = []  # labels whose values may be in a later row
    for row in grid.cells.to_numpy(object):
        tokens = [token for cell in row for token in _tokenize_cell(cell)]
        matches = filter(None, map(_CONNECTION_LABEL.fullmatch, tokens))
        pending = [(match[1], match[2]) for match in matches] or pending
        numeric_tokens = list(filter(is_numeric_text, tokens))
        if pending and len(numeric_tokens) >= len(pending):
            value_tokens = numeric_tokens[-len(pending) :]  # a row number may precede the values
            decimal_mark = grid.decimal_mark or infer_decimal_mark(grid.cells)
            values = parse_numbers_leniently(pd.Series(value_tokens), decimal_mark)
            weights.update(zip(pending, values, strict=True))
            pending = []
    return _assemble_layers(weights, _find_output_activation(grid)) if weights else None


def _find_output_activation(grid: CellGrid) -> str | None:
    """Read the "options were" line of `summary(nnet)`. `coef(nnet)` has no such line."""
    lines = (" ".join(" ".join(row).split()) for row in grid.cells.to_numpy(object))
    options = next((line for line in lines if line.startswith("options were")), None)
    if options is None:
        return None
    if "softmax modelling" in options:
        return "softmax"
    return "identity" if "linear output units" in options else "sigmoid"


def _tokenize_cell(cell: str) -> list[str]:
    return [cell] if cell.count("->") == 1 else cell.split()  # an input name may contain spaces


def _assemble_layers(
    weights: dict[_Connection, float], output_activation: str | None
) -> PublishedWeights:
    destinations = list(dict.fromkeys(destination for _, destination in weights))
    hidden_nodes = [node for node in destinations if node.startswith("h")]
    output_nodes = [node for node in destinations if node.startswith("o")]
    sources = dict.fromkeys(source for source, _ in weights)
    input_nodes = [node for node in sources if node not in (_BIAS_NODE, *hidden_nodes)]
    if not output_nodes:
        raise WeighinError(
            "The file contains no connection to an output, such as h1->o.", code="no_output_weights"
        )
    output_weights = {}
    if (input_nodes[0], output_nodes[0]) in weights:  # skip-layer connections
        output_weights[0] = _build_matrix(weights, input_nodes, output_nodes)
    output_bias = _build_matrix(weights, [_BIAS_NODE], output_nodes)
    if not hidden_nodes:
        return PublishedWeights(
            [output_weights],
            [output_bias],
            tuple(input_nodes),
            activations=[output_activation],
            default_output_activation=None,
        )
    output_weights[1] = _build_matrix(weights, hidden_nodes, output_nodes)
    return PublishedWeights(
        [{0: _build_matrix(weights, input_nodes, hidden_nodes)}, output_weights],
        [_build_matrix(weights, [_BIAS_NODE], hidden_nodes), output_bias],
        tuple(input_nodes),
        activations=["sigmoid", output_activation],
        default_output_activation=None,
    )


def _build_matrix(
    weights: dict[_Connection, float], sources: list[str], destinations: list[str]
) -> FloatArray:
    for connection in product(sources, destinations):
        if connection not in weights:
            raise WeighinError(
                f"The weight {'->'.join(connection)} is missing from the file.",
                code="missing_weight",
            )
    return np.array(
        [[weights[source, destination] for destination in destinations] for source in sources]
    )
