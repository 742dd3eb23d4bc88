"""Build the same multilayer perceptron in every supported framework."""

import io
from typing import NamedTuple

import numpy as np
import pandas as pd
from support import SAMPLES_DIRECTORY, import_framework, make_random_weights

WIDTHS = (4, 7, 5, 1)
WEIGHTS, BIASES = make_random_weights(WIDTHS, dtype=np.float32)


class ActivationNames(NamedTuple):
    torch_module: str
    keras_activation: str | None


ACTIVATIONS = {
    "relu": ActivationNames("ReLU", "relu"),
    "leaky_relu": ActivationNames("LeakyReLU", None),
    "elu": ActivationNames("ELU", "elu"),
    "selu": ActivationNames("SELU", "selu"),
    "gelu": ActivationNames("GELU", "gelu"),
    "silu": ActivationNames("SiLU", "silu"),
    "tanh": ActivationNames("Tanh", "tanh"),
    "sigmoid": ActivationNames("Sigmoid", "sigmoid"),
    "softplus": ActivationNames("Softplus", "softplus"),
}


def build_torch_linears():
    torch = import_framework("torch")
    layers = [torch.nn.Linear(*weights.shape) for weights in WEIGHTS]
    for layer, weights, bias in zip(layers, WEIGHTS, BIASES, strict=True):
        layer.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
    return layers


def build_torch_mlp(activation="relu"):
    nn = import_framework("torch").nn
    first, second, last = build_torch_linears()
    activation_class = getattr(nn, ACTIVATIONS[activation].torch_module)
    first_block = nn.Sequential(first, activation_class(), nn.Dropout(0.5))
    return nn.Sequential(first_block, second, activation_class(), last)


def build_keras_mlp(activation="relu", functional=False):
    keras = import_framework("keras")

    def create_activation():
        name = ACTIVATIONS[activation].keras_activation
        return keras.layers.Activation(name) if name else keras.layers.LeakyReLU(0.01)

    dense_layers = [keras.layers.Dense(width) for width in WIDTHS[1:]]
    layers = [
        keras.layers.Dropout(0.5),
        dense_layers[0],
        create_activation(),
        keras.Sequential([dense_layers[1], create_activation()]),
        dense_layers[2],
    ]
    if functional:
        outputs = inputs = keras.Input(WIDTHS[:1])
        for layer in layers:
            outputs = layer(outputs)
        model = keras.Model(inputs, outputs)
    else:
        model = keras.Sequential([keras.Input(WIDTHS[:1]), *layers])
    for layer, weights, bias in zip(dense_layers, WEIGHTS, BIASES, strict=True):
        layer.set_weights([weights, bias])
    return model


def build_sklearn_mlp(activation="relu"):
    from sklearn.neural_network import MLPRegressor

    model = MLPRegressor(
        hidden_layer_sizes=WIDTHS[1:-1], activation=activation.replace("sigmoid", "logistic")
    )
    model.partial_fit(np.eye(4), np.arange(4))
    model.coefs_, model.intercepts_ = WEIGHTS, BIASES
    return model


def load_skl2onnx_sample(name, estimator):
    """Return an export written by samples/make_skl2onnx.py, and the X and y it was fitted on.

    Also turn `estimator` into the exported model: fit it, replace its weights with the stored
    ones, and check it against the stored predictions.
    """
    path = SAMPLES_DIRECTORY / f"skl2onnx_{name}.onnx"
    with np.load(path.with_suffix(".npz")) as archive:
        arrays = dict(archive)
    X, y = arrays["X"], arrays["y"]
    X = pd.DataFrame(X) if X.dtype.names else X
    estimator.fit(X, y)
    mlp = estimator[-1] if hasattr(estimator, "steps") else estimator
    mlp.coefs_ = [arrays[f"weights_{index}"] for index in range(mlp.n_layers_ - 1)]
    mlp.intercepts_ = [arrays[f"biases_{index}"] for index in range(mlp.n_layers_ - 1)]
    predict = getattr(estimator, "predict_proba", estimator.predict)
    np.testing.assert_allclose(predict(X), arrays["predictions"], atol=1e-5)
    return import_framework("onnx").load(path), X, y


def export_to_onnx(module, *row_shape, dynamo=True):
    """Export a PyTorch module with a fixed batch size of 1."""
    torch, onnx = import_framework("torch"), import_framework("onnx")
    example = (torch.zeros(1, *row_shape),)
    if dynamo:
        return torch.onnx.export(module.eval(), example, dynamo=True, verbose=False).model_proto
    buffer = io.BytesIO()
    torch.onnx.export(module.eval(), example, buffer, dynamo=False, opset_version=17)
    return onnx.load_from_string(buffer.getvalue())
