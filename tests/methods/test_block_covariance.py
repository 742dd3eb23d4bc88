import numpy as np
import pytest
from scipy.sparse import issparse
from support import sample_normal

from weighin.methods.block_covariance import compute_block_covariance

ONE_HOT = np.eye(100)[np.random.default_rng(0).integers(100, size=400)]


@pytest.mark.parametrize(
    ("values", "is_sparse"),
    [(ONE_HOT, True), (ONE_HOT * np.arange(100) - 3, True), (sample_normal(400, 100), False)],
)
def test_variances_equal_those_of_the_linear_combinations(values, is_sparse):
    fractions = np.random.default_rng(1).dirichlet(np.ones(400))
    deviations, coefficients = values - fractions @ values, sample_normal(6, 100).reshape(3, 2, 100)
    covariance = compute_block_covariance(deviations, fractions)
    expected = (coefficients @ deviations.T) ** 2 @ fractions
    np.testing.assert_allclose(covariance.compute_variances(coefficients), expected)
    assert issparse(covariance.second_moments) == is_sparse
