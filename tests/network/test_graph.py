import numpy as np
import pytest
from support import make_random_weights, raises_code, sample_normal

from weighin import Network


def test_predict_matches_matrix_products():
    (first, last), (first_bias, last_bias) = make_random_weights((3, 5, 2))
    network, X = Network.from_weights([first, last], [first_bias, last_bias]), sample_normal(9, 3)
    expected = np.maximum(X @ first + first_bias, 0) @ last + last_bias
    np.testing.assert_allclose(network.predict(X), expected)
    assert repr(network) == "Network(3-5-2; relu, identity; float64)"


def test_documented_steps_compose_to_predict():
    layers = Network.from_weights([[[1, -1]], [1, 1]], output_activation="exp").layers
    network, X = Network(layers, scale=np.array([2.0]), shift=np.array([1.0])), [[-2.0]]
    assert network.scaled(X).tolist() == [[-3.0]]
    preactivations, activations = network.forward(from_inputs={0: np.array([[-3.0, 3.0]])})
    assert [values.tolist() for values in activations] == [[[0.0, 3.0]]]
    np.testing.assert_allclose(network.ended(sums=preactivations[-1]), [[np.exp(3)]])
    np.testing.assert_allclose(network.predict(X), [[np.exp(3)]])


@pytest.mark.parametrize(
    ("weights", "options", "code"),
    [
        ([[["a"]]], {}, "invalid_weights"),
        ([], {}, "weight_shape_mismatch"),
        ([np.ones((2, 3)), np.ones((2, 1))], {}, "weight_shape_mismatch"),
        ([np.ones((2, 3))], {"biases": [[0, 0]]}, "bias_shape_mismatch"),
        ([np.ones((2, 3))], {"activation": ["relu"]}, "layer_count_mismatch"),
        ([[np.nan, 1.0]], {}, "non_finite_weights"),
    ],
)
def test_from_weights_rejects_invalid_arguments(weights, options, code):
    with raises_code(code):
        Network.from_weights(weights, **options)
