"""Agreement with other libraries that compute the same quantities."""

from importlib import import_module

import numpy as np
import pytest
from model_builders import BIASES, WEIGHTS, build_torch_mlp
from support import import_framework, sample_labels, sample_normal

import weighin as wi
from benchmarks.__main__ import SECTIONS

X = sample_normal(400, 4).astype(np.float32)


def test_gradient_methods_match_captum():
    torch, captum = import_framework("torch"), import_framework("captum.attr")
    module, inputs = build_torch_mlp("tanh").eval(), torch.tensor(X, requires_grad=True)
    baseline = inputs.mean(0, keepdim=True)
    attributions = captum.IntegratedGradients(module).attribute(inputs, baseline, target=0)
    expected = attributions.abs().mean(0).detach()
    np.testing.assert_allclose(wi.integrated_gradients(module, X).values, expected, rtol=1e-3)
    gradients = captum.Saliency(module).attribute(inputs, target=0).numpy()
    expected = np.sqrt((gradients**2).mean(0)) * X.std(0)
    np.testing.assert_allclose(wi.sensitivity(module, X).values, expected, rtol=1e-4)


def test_sage_matches_sage_importance():
    sage = import_framework("sage")
    network = wi.Network.from_weights([*WEIGHTS[:-1], 3 * WEIGHTS[-1]], BIASES, "tanh", "sigmoid")
    y = sample_labels(network.predict(X))
    imputer = sage.MarginalImputer(network.predict, X)
    estimator = sage.PermutationEstimator(imputer, "cross entropy", random_state=0)
    expected = estimator(X, y, thresh=0.015, bar=False)
    differences = wi.sage(network, X, y, tolerance=0.005).values - expected.values
    assert (np.abs(differences) < 4 * expected.std + 0.002).all()


@pytest.mark.parametrize("section", SECTIONS)
def test_benchmark_sections_import_with_the_installed_peers(section):
    for peer in ("captum", "hidimstat", "onnxruntime", "rtdl_revisiting_models", "sage", "shap"):
        import_framework(peer)
    module_name, function_name = SECTIONS[section]
    assert callable(getattr(import_module(f"benchmarks.{module_name}"), function_name))
