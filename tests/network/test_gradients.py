from functools import partial

import numpy as np
import pytest
from support import make_random_network, sample_normal

from weighin.network.gradients import OutputFunction, compute_path_gradients, estimate_jacobian

X = sample_normal(50, 3)


@pytest.mark.parametrize(
    ("head", "output_function"),
    [("identity", OutputFunction.IDENTITY), ("softmax", OutputFunction.SOFTMAX), ("sigmoid", None)],
)
def test_path_gradients_match_central_differences(head, output_function):
    network = make_random_network((3, 6, 5, 4), "tanh", head)
    nodes, weights = np.array([0.25, 1.0]), np.array([0.4, 0.6])
    actual = compute_path_gradients(
        network,
        output_function or partial(estimate_jacobian, network.ended),
        start=np.zeros_like(X),
        end=X,
        quadrature_nodes=nodes,
        quadrature_weights=weights,
    )
    jacobians = [estimate_jacobian(network.predict, node * X) for node in nodes]
    expected = np.average(jacobians, axis=0, weights=weights).transpose(1, 0, 2)
    np.testing.assert_allclose(actual, expected, atol=1e-8)
