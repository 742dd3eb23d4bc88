"""Test whether the data support the interactions that the models have learned."""

from dataclasses import replace

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.target_types import TargetType
from weighin.results.types.importance import Importance
from weighin.stats.covariance_test import compute_covariance_p_value
from weighin.stats.intervals import SIGNIFICANCE_LEVEL
from weighin.training.config import LINEAR_CONFIG
from weighin.training.lbfgs import train_with_lbfgs
from weighin.training.losses import compute_loss_gradients
from weighin.training.mlp import TrainingSet
from weighin.workflows.study.feature_tests import FeatureTester
from weighin.workflows.study.residuals import (
    apply_row_weights,
    compute_linear_residuals,
    winsorize_columns,
)

_MAX_ROW_COUNT = 5000
_MAX_ADDITIVE_FEATURE_COUNT = 200
_MAX_COLUMNS_PER_FEATURE = 6


def confirm_interactions(result: Importance, tester: FeatureTester) -> Importance:
    """Set `matters` for each strong pair, since a network fits spurious ones on a small table.

    The test is whether the products of the two features covary with the residuals of an additive
    model.
    """
    batch, target = tester.batch.head(_MAX_ROW_COUNT), tester.dataset.target
    pairs = [[tester.features.names.index(name) for name in pair] for pair in result.pairs or ()]
    paired_indices = {index for pair in pairs for index in pair}
    indices = tester.tested_indices[:_MAX_ADDITIVE_FEATURE_COUNT] + sorted(paired_indices)
    encodings = {i: tester.encode_feature(i, batch.row_indices) for i in dict.fromkeys(indices)}
    first_columns = [encodings[index][:, :1] for index in paired_indices]
    additive_terms = np.hstack(
        [
            *encodings.values(),
            *(column**2 for column in first_columns),
            *(np.tanh(2 * column) for column in first_columns),
        ]
    )
    y_true = target.encoded_values[batch.row_indices]
    weights = batch.weights
    residuals = _compute_additive_residuals(additive_terms, y_true, weights, target.target_type)
    residuals = apply_row_weights(residuals, weights)
    is_significant = np.zeros(len(result.values), bool)
    strong_pair_indices = result.find_strong_pairs()
    for pair_index in strong_pair_indices:
        first, second = (encodings[i][:, :_MAX_COLUMNS_PER_FEATURE] for i in pairs[pair_index])
        products = (first[:, :, None] * second[:, None, :]).reshape(len(batch), -1)
        products = winsorize_columns(compute_linear_residuals(products, additive_terms, weights))
        p_value = compute_covariance_p_value(residuals, products, batch.sampling_units)
        is_significant[pair_index] = p_value < SIGNIFICANCE_LEVEL / len(strong_pair_indices)
    return replace(result, matters=is_significant)


def _compute_additive_residuals(
    terms: FloatArray, y_true: FloatArray, weights: FloatArray | None, target_type: TargetType
) -> FloatArray:
    if target_type == TargetType.REGRESSION:
        return winsorize_columns(
            compute_linear_residuals(y_true, terms, weights) / y_true.std(axis=0)
        )
    if target_type == TargetType.COUNTS:
        y_true = y_true / y_true.mean()
    network = train_with_lbfgs(TrainingSet(terms, y_true, weights), target_type, LINEAR_CONFIG, 0)
    layer = network.layers[0]
    preactivations = terms @ layer.weights + layer.bias
    return winsorize_columns(compute_loss_gradients(target_type, y_true, preactivations))
