"""Statistics of the dependence between nearest-neighbor rows."""

import numpy as np

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.seeding import create_rng

_RELATIVE_JITTER = 1e-6


def find_nearest_neighbors(points: FloatArray) -> IntArray:
    """Return the index of each row's nearest other row.

    Ties are broken at random, so that one row is not the neighbor of all its duplicates.
    """
    from scipy.spatial import KDTree

    noise = create_rng(0, "ties").standard_normal(points.shape)
    jittered_points = points + _RELATIVE_JITTER * points.std(axis=0) * noise
    nearest, second_nearest = KDTree(jittered_points).query(jittered_points, 2)[1].T
    return np.asarray(np.where(nearest == np.arange(len(points)), second_nearest, nearest))


def compute_neighbor_z_score(residuals: FloatArray, neighbors: IntArray) -> float:
    """Return the z-score of the covariance between the residuals of neighboring rows."""
    products = (residuals * residuals[neighbors]).sum(axis=1)
    mutual_mask = neighbors[neighbors] == np.arange(len(neighbors))
    variance = ((products - products.mean()) ** 2) @ (1 + mutual_mask)
    return float(products.sum() / np.sqrt(variance)) if variance > 1e-12 else 0.0


def compute_neighbor_correlations(values: FloatArray, neighbors: IntArray) -> FloatArray:
    """Return each column's correlation between a row and its neighbor, or 0 if it is constant."""
    centered = values - values.mean(axis=0)
    square_sums = (centered * centered).sum(axis=0)
    product_sums = (centered * centered[neighbors]).sum(axis=0)
    return np.asarray(product_sums / np.where(square_sums > 1e-9, square_sums, np.inf))
