"""Select background rows at quantiles of the model's prediction."""

import numpy as np

from weighin.core.arrays import FloatArray, IntArray


def order_by_prediction(predictions: FloatArray) -> IntArray:
    """Sort rows by their greatest output: first by its index, and then by its value."""
    if predictions.shape[1] == 1:
        return np.argsort(predictions[:, 0])
    return np.lexsort((predictions.max(axis=1), predictions.argmax(axis=1)))


def select_quantiles(
    order: IntArray, weights: FloatArray | None, quantiles: FloatArray
) -> IntArray:
    """Return the elements of `order` at `quantiles`. `weights` is indexed by those elements."""
    if weights is None:
        positions = (quantiles * len(order)).astype(np.intp)
    else:
        cumulative_weights = np.cumsum(weights[order])
        positions = np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1], "right")
    return order.take(positions, mode="clip")  # a quantile may round up to 1
