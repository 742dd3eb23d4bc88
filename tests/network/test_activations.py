import numpy as np
import pytest
from support import raises_code

from weighin.network.activations import DERIVATIVES, ELEMENTWISE_ACTIVATIONS, resolve_activation


@pytest.mark.parametrize("name", ELEMENTWISE_ACTIVATIONS)
def test_derivative_matches_central_difference(name):
    activation, z, slope, step = ELEMENTWISE_ACTIVATIONS[name], np.linspace(-6, 6, 40), 0.3, 1e-6
    expected = (activation(z + step, slope) - activation(z - step, slope)) / (2 * step)
    actual = DERIVATIVES[name](z, activation(z, slope), slope)
    np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_resolve_activation_applies_aliases_and_rejects_unknown_names():
    assert resolve_activation("tansig", ELEMENTWISE_ACTIVATIONS) == "tanh"
    with raises_code("unknown_activation", "softmax"):
        resolve_activation("softmax", ELEMENTWISE_ACTIVATIONS)
