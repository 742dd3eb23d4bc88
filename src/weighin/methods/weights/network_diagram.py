"""Selects the part of a network that a report draws."""

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.methods.weights.feature_weights import FeatureWeights
from weighin.metrics.output_spec import get_names_or_indices
from weighin.results.records.network_diagram import NetworkDiagram

_MAX_DRAWN_INPUT_COUNT = 16
_MAX_DRAWN_UNIT_COUNT = 12

type _Connections = dict[tuple[int, int], FloatArray]  # weights by (source layer, target layer)


def build_network_diagram(feature_weights: FeatureWeights) -> NetworkDiagram:
    """Keep the units of each layer that have the largest incoming and outgoing weights."""
    connections = {
        (source, target): matrix
        for target, weights in enumerate(feature_weights.layers, 1)
        for source, matrix in sorted(weights.items())
    }
    drawn_units, widths = [], []
    for depth in range(len(feature_weights.layers) + 1):
        strengths = _compute_unit_strengths(connections, depth)
        max_count = _MAX_DRAWN_UNIT_COUNT if depth else _MAX_DRAWN_INPUT_COUNT
        drawn_units.append(np.sort(np.argsort(-strengths, kind="stable")[:max_count]))
        widths.append(len(strengths))
    spec = feature_weights.output_spec
    labels = spec.output_names if spec.is_multi_head else spec.labels[-widths[-1] :]
    output_names = get_names_or_indices(tuple(map(str, labels)), widths[-1])
    is_sequential = all(target == source + 1 for source, target in connections)
    return NetworkDiagram(
        inputs=tuple(feature_weights.features.names[index] for index in drawn_units[0]),
        outputs=tuple(output_names[index] for index in drawn_units[-1]),
        widths=tuple(widths),
        weights=tuple(
            matrix[np.ix_(drawn_units[source], drawn_units[target])]
            for (source, target), matrix in connections.items()
        ),
        ends=() if is_sequential else tuple(connections),
        units=tuple(tuple(units.tolist()) for units in drawn_units[1:-1]),
    )


def _compute_unit_strengths(connections: _Connections, depth: int) -> FloatArray:
    """Multiply each unit's total absolute incoming weight by its total outgoing weight."""
    incoming, outgoing = [], []
    for (source, target), matrix in connections.items():
        if target == depth:
            incoming.append(np.abs(matrix).sum(axis=0))
        if source == depth:
            outgoing.append(np.abs(matrix).sum(axis=1))
    totals = [np.sum(sums, axis=0) for sums in (incoming, outgoing) if sums]
    return np.asarray(np.prod(totals, axis=0))
