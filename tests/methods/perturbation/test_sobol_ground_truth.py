import numpy as np
from support import make_linear_network, sample_normal

import weighin as wi


def test_sobol_matches_total_effects_of_ishigami_function():
    def predict_ishigami(X):
        return np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2

    X = np.random.default_rng(0).uniform(-np.pi, np.pi, (40_000, 3))
    result = wi.sobol(predict_ishigami, X)
    assert (np.abs(result.values - [0.5576, 0.4424, 0.2437]) < 3 * result.standard_errors).all()
    assert result.standard_errors.max() < 0.006
    assert result.matters is None


def test_sobol_is_invariant_to_output_scale():
    result = wi.sobol(lambda X: X * [1, 1e4], sample_normal(3000, 2))
    np.testing.assert_allclose(result.values, 0.5, atol=0.02)


def test_sobol_is_primary_method_without_targets():
    report = wi.explain(make_linear_network(1, 2), sample_normal(3000, 2))
    assert next(iter(report)) == "sobol"
    assert "sensitivity" not in [result.method for result in report.compared]


def test_indices_of_a_constant_model_are_undefined():
    result = wi.sobol(lambda X: np.ones(len(X)), sample_normal(100, 2))
    assert np.isnan(result.values).all()
