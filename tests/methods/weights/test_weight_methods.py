import numpy as np
import pandas as pd
import pytest
from support import (
    assert_same_importance,
    has_note,
    make_random_network,
    make_random_weights,
    raises_code,
    sample_normal,
)

import weighin as wi

WEIGHT_METHODS = [wi.garson, wi.gedeon, wi.olden]
# Ibrahim (2013), table 4, with the results printed in csiu's blog post of 28 March 2017.
IBRAHIM_WEIGHTS = (
    [
        [-0.8604, 1.0651, -0.1392, 1.0666],
        [-6.6167, 1.5142, -5.3051, 1.3358],
        [-1.7338, 1.4107, -1.4207, 0.7845],
    ],
    [-5.2075, 2.0158, -4.4617, 1.5858],
)
# Gevrey, Dimopoulos and Lek (2003), as quoted in the R package baguette.
GEVREY_WEIGHTS = (
    [
        [-1.67624, -0.51874, -4.01764, -1.75691],
        [3.29022, -0.22921, 2.12486, -1.44702],
        [1.32466, -0.25526, -0.08168, 0.58286],
    ],
    [4.57857, -0.48815, -5.73901, -2.65221],
)


@pytest.mark.parametrize(
    ("weights", "method", "expected"),
    [
        (IBRAHIM_WEIGHTS, wi.garson, [0.1788282, 0.5724456, 0.2487262]),
        (IBRAHIM_WEIGHTS, wi.olden, [8.940045, 63.296866, 19.455250]),
        (GEVREY_WEIGHTS, wi.garson, [0.473243, 0.368745, 0.158011]),
        (GEVREY_WEIGHTS, wi.gedeon, [0.476101, 0.407105, 0.116794]),
        (GEVREY_WEIGHTS, wi.olden, [20.295411, 6.819600, 5.112549]),
    ],
)
def test_values_match_published_examples(weights, method, expected):
    np.testing.assert_allclose(method(wi.Network.from_weights(weights)).values, expected, atol=1e-6)


def test_garson_averages_the_single_output_formula_over_outputs():
    (first, last), _ = make_random_weights((5, 7, 3))
    expected = []
    for output_weights in last.T:
        products = np.abs(first * output_weights)
        contributions = (products / products.sum(axis=0)).sum(axis=1)
        expected.append(contributions / contributions.sum())
    actual = wi.garson(wi.Network.from_weights([first, last])).values
    np.testing.assert_allclose(actual, np.mean(expected, axis=0))


@pytest.mark.parametrize("method", WEIGHT_METHODS)
def test_intermediate_layers_contribute(method):
    intermediate = [[1.0, 2.0], [0.0, 0.0]]  # disconnects the only unit that x1 feeds
    values = method(wi.Network.from_weights([np.eye(2), intermediate, [1.0, 1.0]])).values
    assert values[0] > 0
    assert values[1] == 0


@pytest.mark.parametrize("method", [wi.garson, wi.gedeon])
def test_disconnected_units_do_not_change_fractions(method):
    (first, last), _ = make_random_weights((4, 5, 1))
    padded_weights = [
        np.hstack([first, np.zeros((4, 1)), np.ones((4, 1))]),
        np.vstack([last, [[3.0], [0.0]]]),
    ]
    expected = method(wi.Network.from_weights([first, last])).values
    np.testing.assert_allclose(method(wi.Network.from_weights(padded_weights)).values, expected)


@pytest.mark.parametrize("method", [wi.garson, wi.gedeon])
@pytest.mark.parametrize("seed", range(8))
def test_fractions_sum_to_one_over_non_probe_features(method, seed):
    widths = np.random.default_rng(seed).integers(2, 9, size=2 + seed % 4)
    result = method(make_random_network(widths, seed=seed), probes=["x0"])
    assert result.values[1:].sum() == pytest.approx(1)
    assert result.values[0] > 0


def test_linear_network_gives_coefficient_fractions_and_coefficients():
    network = wi.Network.from_weights([[1.0, -3.0]])
    np.testing.assert_allclose(wi.garson(network).values, [0.25, 0.75])
    np.testing.assert_allclose(wi.gedeon(network).values, [0.25, 0.75])
    assert wi.olden(network).values.tolist() == [1, -3]
    assert wi.olden(network).ranking == ("x1", "x0")
    assert has_note(wi.olden(network), "raw_weights")


def test_zero_weights_give_nan_with_note():
    result = wi.garson(wi.Network.from_weights([np.zeros((2, 3)), np.ones(3)]))
    assert np.isnan(result.values).all()
    assert has_note(result, "no_connected_features")


def test_olden_centers_softmax_weights():
    weights, _ = make_random_weights((3, 4, 3))
    result = wi.olden(wi.Network.from_weights(weights, output_activation="softmax"))
    product = weights[0] @ weights[1]
    np.testing.assert_allclose(result.by_output, product - product.mean(axis=1, keepdims=True))
    np.testing.assert_allclose(result.values, np.abs(result.by_output).mean(axis=1))
    binary = wi.Network.from_weights([[[0.0, 4.0], [2.0, 0.0]]], output_activation="softmax")
    assert wi.olden(binary).values.tolist() == [2, -1]


@pytest.mark.parametrize("method", WEIGHT_METHODS)
def test_values_with_data_are_invariant_to_input_scale(method):
    (first, last), _ = make_random_weights((3, 6, 1))
    X, scales = sample_normal(200, 3), np.array([1000.0, 1.0, 0.01])
    expected = method(wi.Network.from_weights([first, last]), X)
    rescaled = method(wi.Network.from_weights([first / scales[:, None], last]), X * scales)
    np.testing.assert_allclose(rescaled.values, expected.values)
    assert has_note(expected, "scaled_weights")


def make_one_hot_frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "c": rng.choice(list("abc"), 300)})
    return pd.get_dummies(frame)


def test_olden_of_one_hot_block_is_standard_deviation_of_its_effect():
    X, coefficients = make_one_hot_frame(), np.array([-2.0, 1.0, 5.0, -1.0])
    result = wi.olden(wi.Network.from_weights([coefficients]), X)
    assert result.features == ("x", "c")
    block_effects = X.iloc[:, 1:].to_numpy(float) @ coefficients[1:]
    np.testing.assert_allclose(result.values, [-2 * X.x.std(ddof=0), block_effects.std()])


def test_feature_group_without_data_sums_absolute_weights():
    result = wi.garson(wi.Network.from_weights([[1.0, -2.0, 1.0]]), feature_groups={"g": [0, 1]})
    assert dict(zip(result.features, result.values, strict=True)) == {"g": 0.75, "x2": 0.25}


@pytest.mark.parametrize("method", WEIGHT_METHODS)
def test_integer_sample_weight_equals_repeated_rows(method):
    X, network = make_one_hot_frame(), make_random_network((4, 5, 1))
    counts = np.where(X.x.abs() > 1, 3, np.arange(len(X)) % 2)
    weighted = method(network, X, sample_weight=counts)
    assert_same_importance(weighted, method(network, X.loc[X.index.repeat(counts)]), 1e-12)
    assert not np.allclose(weighted.values, method(network, X).values, rtol=0.01)


def test_black_box_is_rejected():
    with raises_code("network_required"):
        wi.garson(lambda X: X[:, 0], sample_normal(50, 2))
