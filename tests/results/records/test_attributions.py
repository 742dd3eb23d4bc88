import numpy as np
from support import make_random_network, raises_code, sample_normal

import weighin as wi


def test_importance_is_mean_absolute_value():
    result = wi.shapley(make_random_network([3, 4, 2]), sample_normal(9, 3))
    assert type(result.importance()) is wi.Importance
    np.testing.assert_allclose(result.importance().values, np.abs(result.values).mean(axis=(0, 2)))
    with raises_code("unknown_output", "other"):
        result.of_output("other")


def test_of_output_keeps_sample_weights_and_segments():
    weights, labels = np.arange(1.0, 21), np.arange(20) % 2
    network, X = make_random_network([3, 4, 2]), sample_normal(20, 3)
    result = wi.shapley(network, X, sample_weight=weights, by=labels).of_output(1)
    magnitudes, summary = np.abs(result.values), result.importance()
    np.testing.assert_allclose(summary.values, np.average(magnitudes, 0, weights))
    np.testing.assert_allclose(
        summary.segments[0].values, np.average(magnitudes[::2], 0, weights[::2])
    )
