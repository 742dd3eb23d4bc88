from dataclasses import replace

import numpy as np
from support import make_linear_network, sample_normal

import weighin as wi
from weighin.workflows.pooling import pool_importances


def test_segment_is_pooled_over_results_that_contain_it():
    X, labels = sample_normal(100, 2), np.arange(100) % 2
    first, second = (
        wi.sobol(make_linear_network(1, 2), X, by=labels, random_state=seed) for seed in (0, 1)
    )
    pooled = pool_importances([first, replace(second, segments={0: second.segments[0]})])
    expected = (first.segments[0].values + second.segments[0].values) / 2
    np.testing.assert_allclose(pooled.segments[0].values, expected)
    np.testing.assert_array_equal(pooled.segments[1].values, first.segments[1].values)
