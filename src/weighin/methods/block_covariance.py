"""The covariance of the encoded columns of one feature, at a cost linear in its one-hot levels."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from weighin.core.arrays import FloatArray

_MAX_DENSE_COLUMN_COUNT = 64


@dataclass(frozen=True, eq=False)
class BlockCovariance:
    """The matrix `second_moments - outer(means, means)`, which is never formed."""

    second_moments: Any  # an array, or a SciPy sparse array
    means: FloatArray | None = None  # `None` if the columns are centered

    def compute_variances(self, coefficients: FloatArray) -> FloatArray:
        """Return the variance of each linear combination of the columns, on the last axis."""
        vectors = coefficients.reshape(prod(coefficients.shape[:-1]), coefficients.shape[-1])
        variances = np.einsum("ij,ij->i", vectors @ self.second_moments, vectors)
        if self.means is not None:
            variances -= (vectors @ self.means) ** 2
        return np.asarray(np.maximum(variances, 0).reshape(coefficients.shape[:-1]))


def compute_block_covariance(deviations: FloatArray, row_fractions: FloatArray) -> BlockCovariance:
    """Compute the covariance of centered columns, given each row's fraction of the total weight."""
    row_count, column_count = deviations.shape
    if column_count > _MAX_DENSE_COLUMN_COUNT:
        # Above their minimum, one-hot columns are sparse, and their second moments are diagonal.
        shifted = deviations - deviations.min(axis=0)
        if np.count_nonzero(shifted) <= row_count * np.sqrt(column_count):
            from scipy.sparse import csr_array

            matrix = csr_array(shifted)
            second_moments = matrix.T @ matrix.multiply(row_fractions[:, None])
            return BlockCovariance(second_moments, row_fractions @ shifted)
    return BlockCovariance((deviations.T * row_fractions) @ deviations)
