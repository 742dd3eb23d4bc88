import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from model_builders import BIASES, WEIGHTS, build_keras_mlp
from support import (
    PROJECT_ROOT,
    add_noise,
    assert_same_importance,
    has_note,
    import_framework,
    raises_code,
    sample_labels,
    sample_normal,
)

import weighin as wi
from weighin.models.dispatch import adapt_model

keras = import_framework("keras")
layers = keras.layers

X = sample_normal(300, 4).astype(np.float32)


def wrap_keras_model(model):
    """Wrap `model.predict` in a plain function, which weighin cannot trace."""
    return lambda X: model.predict(X, batch_size=4096, verbose=0)


@pytest.fixture(autouse=True)
def seed_keras():
    keras.utils.set_random_seed(0)


def test_leading_scaler_is_applied_but_excluded_from_the_weights():
    raw = X * [1, 10, 100, 1000] + 5
    normalization = layers.Normalization()
    normalization.adapt(raw)
    model = keras.Sequential(
        [keras.Input((4,)), normalization, layers.Rescaling(2, 1), build_keras_mlp()]
    )
    assert_same_importance(wi.garson(model), wi.garson(wi.Network.from_weights(WEIGHTS, BIASES)))
    function = wrap_keras_model(model)
    y = add_noise(function(raw))
    assert_same_importance(wi.permutation(model, raw, y), wi.permutation(function, raw, y), 1e-4)


def test_batch_norm_prelu_and_softmax_are_traced():
    model = keras.Sequential(
        [
            keras.Input((4,)),
            layers.Dense(6, use_bias=False),
            layers.BatchNormalization(momentum=0.1),
            layers.PReLU("ones"),
            layers.Dense(5, "leaky_relu"),
            layers.BatchNormalization(momentum=0.1),
            layers.Dense(3),
            layers.Softmax(),
        ]
    )
    model(2 * X + 1, training=True)
    function = wrap_keras_model(model)
    y = sample_labels(function(X))
    assert_same_importance(wi.permutation(model, X, y), wi.permutation(function, X, y), 1e-3)
    assert wi.olden(model).by_output.sum(axis=1) == pytest.approx(0, abs=1e-6)


def test_black_box_is_called_without_its_predict_method(monkeypatch):
    inputs = keras.Input((4,))
    model = keras.Model(inputs, layers.Dense(2)(inputs + layers.Dense(4, "softsign")(inputs)))
    function = wrap_keras_model(model)
    y = add_noise(function(X))
    expected_permutation = wi.permutation(function, X, y)
    expected_sensitivity = wi.sensitivity(function, X)
    monkeypatch.setattr(model, "predict_function", None)
    assert_same_importance(wi.permutation(model, X, y), expected_permutation, 1e-4)
    assert_same_importance(wi.sensitivity(model, X), expected_sensitivity, 1e-3)
    assert model.predict_function is None  # `predict` would have rebuilt it
    with raises_code("network_required", "activation"):
        wi.garson(model)


@pytest.mark.parametrize("container", ["list", "dict", "frame"])
def test_several_inputs_with_an_embedding(container):
    size = keras.Input((1,), name="size")
    category = keras.Input((1,), dtype="int32", name="category")
    embedded = layers.Flatten()(layers.Embedding(5, 2, "normal")(category))
    output = layers.Dense(1)(layers.Concatenate()([size, embedded]))
    arrays = {"size": X[:, :1], "category": np.random.default_rng(0).integers(5, size=(300, 1))}
    if container == "list":
        model, model_inputs = keras.Model([size, category], output), list(arrays.values())
    else:
        model, model_inputs = keras.Model({"size": size, "category": category}, output), arrays
    inputs = model_inputs
    if container == "frame":
        inputs = pd.DataFrame({name: values[:, 0] for name, values in arrays.items()})
    function = wrap_keras_model(model)
    y = function(model_inputs)
    assert_same_importance(
        wi.permutation(model, inputs, y), wi.permutation(function, model_inputs, y), 1e-4
    )
    assert (wi.sensitivity(model, inputs).values > 0).all()


def test_dict_inputs_are_matched_by_key_instead_of_tensor_name():
    first, second = keras.Input((1,), name="a"), keras.Input((1,), name="b")
    model = keras.Model({"z": first, "y": second}, 3 * first + second)
    for inputs in ({"z": X[:, :1], "y": X[:, 1:2]}, pd.DataFrame(X[:, :2], columns=["z", "y"])):
        assert wi.permutation(model, inputs, 3 * X[:, 0] + X[:, 1]).baseline < 1e-10
        assert wi.sensitivity(model, inputs).values == pytest.approx([3, 1] * X[:, :2].std(0), 1e-2)
    with raises_code("input_name_mismatch"):
        wi.sensitivity(model, {"a": X[:, :1], "b": X[:, 1:2]})


def test_dict_heads_are_matched_to_targets_by_name():
    inputs, low, high = keras.Input((3,)), layers.Dense(1, name="low"), layers.Dense(1, name="high")
    model = keras.Model(inputs, {"low": low(inputs), "high": high(inputs)})
    low.set_weights([np.array([[3.0], [1], [0]]), np.zeros(1)])
    high.set_weights([np.array([[3.0], [0], [1]]), np.zeros(1)])
    rows = sample_normal(2000, 3).astype(np.float32)
    result = wi.permutation(model, rows, {"low": rows @ [3, 1, 0], "high": rows @ [3, 0, 1]})
    np.testing.assert_allclose(result.values, [18, 1, 1], rtol=0.15)


def test_masked_lstm_with_an_output_for_each_step():
    model = keras.Sequential(
        [
            keras.Input((6, 2)),
            layers.Masking(-9.0),
            layers.LSTM(3, return_sequences=True),
            layers.Dense(1),
        ]
    )
    sequences = sample_normal(300, 12).reshape(300, 6, 2).astype(np.float32)
    sequences[::2, 4:] = -9
    y = wrap_keras_model(model)(sequences)
    y[::2, 4:] = 1000
    result = wi.permutation(model, sequences, y, feature_names=["a", "b"])
    assert result.baseline == pytest.approx(0, abs=1e-10)
    assert result.matters.all()
    assert has_note(result, "padding_preserved")


def test_stateful_model_is_rejected():
    model = keras.Sequential([keras.Input(batch_shape=(4, 3, 2)), layers.LSTM(2, stateful=True)])
    with raises_code("stateful_model", "stateful=False"):
        wi.permutation(model, np.zeros((4, 3, 2)), np.arange(4))


def test_unbuilt_model_is_rejected():
    with raises_code("model_not_fitted"):
        wi.garson(keras.Sequential([layers.Dense(1)]))


def test_dropout_with_fixed_training_mode_is_disabled():
    inputs, dense = keras.Input((4,)), layers.Dense(1)
    model = keras.Model(inputs, dense(layers.Dropout(0.5)(inputs, training=True)))
    expected = wi.sensitivity(keras.Model(inputs, dense(inputs)), X)
    assert_same_importance(wi.sensitivity(model, X), expected)


def test_batch_norm_with_fixed_training_mode_is_rejected_and_not_updated():
    inputs, dense, batch_norm = keras.Input((4,)), layers.Dense(1), layers.BatchNormalization()
    model = keras.Model(inputs, dense(batch_norm(inputs, training=True)))
    with raises_code("batch_dependent_model"):
        wi.permutation(model, X + 1, dense(batch_norm(X + 1)))
    moving_mean = batch_norm.get_weights()[2]
    assert not moving_mean.any()


def test_submodel_that_is_called_twice_is_traced_twice():
    inner_inputs, inputs = keras.Input((4,)), keras.Input((4,))
    inner = keras.Model(inner_inputs, layers.Dense(4, "tanh")(inner_inputs))
    model = keras.Model(inputs, layers.Dropout(0.5)(inner(inner(inputs))))
    weights, biases = inner.get_weights()
    expected = wi.olden(wi.Network.from_weights([weights] * 2, [biases] * 2, "tanh", "tanh"))
    result = wi.olden(model)
    assert_same_importance(result, expected)
    assert not has_note(result, "dropout_disabled")


def test_overridden_predict_step_is_used():
    class DoublingModel(keras.Sequential):
        def predict_step(self, *arguments):
            result = super().predict_step(*arguments)
            return (2 * result[0], result[1]) if isinstance(result, tuple) else 2 * result

    model = DoublingModel([keras.Input((4,)), layers.Dense(1)])
    assert wi.permutation(model, X, model.predict(X, verbose=0), n_repeats=1).baseline < 1e-10


def test_predict_assigned_on_the_instance_is_used():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1)])
    model.predict = lambda rows: np.abs(keras.ops.convert_to_numpy(model(rows)))
    assert wi.permutation(model, X, model.predict(X), n_repeats=1).baseline < 1e-10


def test_binary_loss_declares_several_logits_as_multilabel():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3)])
    model.compile(loss=keras.losses.BinaryCrossentropy(from_logits=True))
    assert adapt_model(model).outputs.is_multilabel
    model.compile(loss=keras.losses.CategoricalCrossentropy(from_logits=True))
    assert not adapt_model(model).outputs.is_multilabel


@pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="only TensorFlow has string tensors"
)
def test_string_lookup_with_a_numeric_input():
    colors = ["red", "green", "blue"]
    inputs = {
        "color": keras.Input((1,), dtype="string", name="color"),
        "size": keras.Input((1,), name="size"),
    }
    one_hot = layers.StringLookup(vocabulary=colors, output_mode="one_hot")(inputs["color"])
    dense = layers.Dense(1)
    model = keras.Model(inputs, dense(layers.concatenate([one_hot, inputs["size"]])))
    dense.set_weights([np.array([[9.0], [0], [3], [6], [2]]), np.zeros(1)])
    frame = pd.DataFrame({"color": colors * 100, "size": X[:, 0]})
    effects = np.tile([0.0, 3, 6], 100)
    result = wi.permutation(model, frame, effects + 2 * X[:, 0], n_repeats=299)
    expected = 2 * np.array([effects.var(ddof=1), 4 * X[:, 0].var(ddof=1)])
    np.testing.assert_allclose(result.values, expected, rtol=1e-4)
    magnitudes = np.array([effects.std(), 2])
    np.testing.assert_allclose(wi.garson(model).values, magnitudes / magnitudes.sum(), rtol=1e-5)
    # The command then passes these cells as written, even if they look like numbers.
    assert adapt_model(model).preprocessing.categories[0].tolist() == colors


def test_stacked_inputs_are_traced():
    inputs, dense = [keras.Input((2,)), keras.Input((2,))], layers.Dense(1)
    model = keras.Model(inputs, dense(layers.Flatten()(keras.ops.stack(inputs, axis=2))))
    dense.set_weights([np.array([[1.0], [2], [3], [4]]), np.zeros(1)])
    np.testing.assert_allclose(wi.olden(model).values, [1, 3, 2, 4])


@pytest.mark.parametrize("backend", ["tensorflow", "torch"])
def test_keras_tests_pass_on_other_backends(backend):
    import_framework(backend)
    test_paths = [
        str(path)
        for path in sorted((PROJECT_ROOT / "tests").rglob("test_*.py"))
        if "keras" in path.read_text(encoding="utf-8")
    ]
    process = subprocess.run(
        [sys.executable, "-m", "pytest", *test_paths, "-k", "keras and not other_backends"],
        cwd=PROJECT_ROOT,
        env=os.environ | {"KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout
