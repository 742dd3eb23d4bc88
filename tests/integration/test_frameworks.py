"""The same weights give the same results in every supported framework."""

import os
import tempfile
from functools import partial

import numpy as np
import pytest
from model_builders import (
    ACTIVATIONS,
    BIASES,
    WEIGHTS,
    build_keras_mlp,
    build_sklearn_mlp,
    build_torch_mlp,
    export_to_onnx,
    load_skl2onnx_sample,
)
from sklearn.neural_network import MLPRegressor
from support import add_noise, assert_same_importance, import_framework, sample_normal

import weighin as wi

X = sample_normal(300, 4).astype(np.float32)


def build_exported_program(activation):
    torch = import_framework("torch")
    return torch.export.export(build_torch_mlp(activation).eval(), (torch.zeros(2, 4),))


def build_torch_onnx(activation, dynamo):
    return export_to_onnx(build_torch_mlp(activation), 4, dynamo=dynamo)


def build_keras_onnx(activation):
    model = build_keras_mlp(activation)
    model(X[:2])
    with tempfile.TemporaryDirectory() as directory:
        model.export(f"{directory}/model.onnx", format="onnx", verbose=False)
        return wi.load_model(f"{directory}/model.onnx")


def build_skorch_regressor(activation):
    return import_framework("skorch").NeuralNetRegressor(build_torch_mlp(activation)).initialize()


def build_scikeras_regressor(activation):
    regressor_class = import_framework("scikeras.wrappers").KerasRegressor
    return regressor_class(build_keras_mlp(activation), loss="mse").initialize(X, X[:, 0])


ALL_ACTIVATION_BUILDERS = {
    "torch": build_torch_mlp,
    "torch export": build_exported_program,
    "keras": build_keras_mlp,
    "onnx from torch": partial(build_torch_onnx, dynamo=True),
    "onnx from torchscript": partial(build_torch_onnx, dynamo=False),
}
if os.environ["KERAS_BACKEND"] != "jax":  # the JAX back end requires another package to export
    ALL_ACTIVATION_BUILDERS["onnx from keras"] = build_keras_onnx
WRAPPER_BUILDERS = {
    "keras functional": partial(build_keras_mlp, functional=True),
    "sklearn": build_sklearn_mlp,
    "skorch": build_skorch_regressor,
    "scikeras": build_scikeras_regressor,
}
CASES = [(name, activation) for name in ALL_ACTIVATION_BUILDERS for activation in ACTIVATIONS]
if os.environ["KERAS_BACKEND"] == "tensorflow":  # tf2onnx emits an operator that ONNX lacks
    CASES.remove(("onnx from keras", "gelu"))
CASES += [(name, activation) for name in WRAPPER_BUILDERS for activation in ("relu", "tanh")]


def assert_same_results(model, reference):
    y = add_noise(reference.predict(X))
    for method in (wi.garson, wi.gedeon, wi.olden):
        assert_same_importance(method(model), method(reference), 1e-5)
        assert_same_importance(method(model, X), method(reference, X), 1e-5)
    for method in (wi.permutation, wi.conditional, wi.sage):
        assert_same_importance(method(model, X, y), method(reference, X, y), 1e-4)
    for method in (wi.sensitivity, wi.integrated_gradients):
        assert_same_importance(method(model, X), method(reference, X), 1e-4)


@pytest.mark.parametrize(("framework", "activation"), CASES)
def test_framework_model_matches_network_with_same_weights(framework, activation):
    model = (ALL_ACTIVATION_BUILDERS | WRAPPER_BUILDERS)[framework](activation)
    assert_same_results(model, wi.Network.from_weights(WEIGHTS, BIASES, activation))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("as_session", [False, True])
def test_skl2onnx_export_matches_network_with_same_weights(activation, as_session):
    mlp = MLPRegressor(hidden_layer_sizes=(7, 5), activation=activation, max_iter=1)
    model, _, _ = load_skl2onnx_sample(activation, mlp)
    if as_session:
        model = import_framework("onnxruntime").InferenceSession(model.SerializeToString())
    assert_same_results(model, wi.Network.from_weights(mlp.coefs_, mlp.intercepts_, activation))
