"""The normalized absolute path weights that Garson's and Gedeon's methods share."""

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.target_types import TargetType
from weighin.methods.weights.feature_weights import FeatureWeights
from weighin.methods.weights.importance import select_output_columns
from weighin.network.graph import WeightsBySource


def compute_path_fractions(weights: FeatureWeights, *, equalize_output_weights: bool) -> FloatArray:
    """Propagate absolute weights, normalized to sum to 1 at each unit, giving (feature, output)."""
    layer_fractions: list[FloatArray] = []  # each of shape (feature_count, unit_count)
    for depth, incoming in enumerate(weights.layers, 1):
        # Units that no feature reaches are masked. Those that reach no output need no mask.
        hidden_weights = {
            source: np.abs(matrix) * (layer_fractions[source - 1].sum(axis=0) > 0)[:, None]
            for source, matrix in incoming.items()
            if source
        }
        if equalize_output_weights and hidden_weights and depth == len(weights.layers):
            hidden_weights = _equalize_weights(hidden_weights)
        terms = [np.abs(incoming[0])] if 0 in incoming else []
        terms += [layer_fractions[source - 1] @ matrix for source, matrix in hidden_weights.items()]
        contributions = np.sum(terms, axis=0)
        totals = contributions.sum(axis=0)
        layer_fractions.append(contributions / np.where(totals > 0, totals, 1))
    fractions = layer_fractions[-1]
    if weights.output_spec.target_type == TargetType.BINARY:
        fractions = fractions.mean(axis=1, keepdims=True)
    non_probe_totals = fractions[~weights.features.probe_mask].sum(axis=0)
    fractions = fractions / np.where(non_probe_totals > 0, non_probe_totals, np.nan)
    return select_output_columns(fractions, weights.output_spec)


def _equalize_weights(weights: WeightsBySource) -> WeightsBySource:
    """Replace the nonzero weights into each unit by their mean."""
    counts = sum((matrix > 0).sum(axis=0) for matrix in weights.values())
    means = sum(matrix.sum(axis=0) for matrix in weights.values()) / np.maximum(counts, 1)
    return {source: (matrix > 0) * means for source, matrix in weights.items()}
