"""The network of Gevrey, Dimopoulos and Lek (2003), and its published importance values."""

import numpy as np
from support import sample_normal

import weighin as wi

HIDDEN_WEIGHTS = np.array(  # (neuron_count, input_count)
    [
        [-1.67624, 3.29022, 1.32466],
        [-0.51874, -0.22921, -0.25526],
        [-4.01764, 2.12486, -0.08168],
        [-1.75691, -1.44702, 0.58286],
    ]
)
OUTPUT_WEIGHTS = np.array([4.57857, -0.48815, -5.73901, -2.65221])
HIDDEN_BIAS = np.array([0.1, -0.2, 0.3, 0.4])
OUTPUT_BIAS = 0.7
GARSON_VALUES = [0.473243, 0.368745, 0.158011]
OLDEN_VALUES = [20.295411, 6.819600, 5.112549]
X = sample_normal(50, 3)


def compute_expected_predictions(activation=np.tanh):
    return activation(X @ HIDDEN_WEIGHTS.T + HIDDEN_BIAS) @ OUTPUT_WEIGHTS + OUTPUT_BIAS


def load_from_text(directory, text, **options):
    (directory / "weights.csv").write_text(text)
    return wi.load_model(directory / "weights.csv", **options)


def assert_published_importance(model):
    np.testing.assert_allclose(wi.garson(model).values, GARSON_VALUES, atol=1e-6)
    np.testing.assert_allclose(wi.olden(model).values, OLDEN_VALUES, atol=1e-5)


def assert_expected_predictions(model, activation=np.tanh):
    np.testing.assert_allclose(model.predict(X)[:, 0], compute_expected_predictions(activation))
