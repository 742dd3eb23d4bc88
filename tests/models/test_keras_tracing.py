"""Traced functional Keras models, against Keras's own predictions."""

import numpy as np
import pandas as pd
import pytest
from graph_fixtures import CODES, INPUTS, NUMERIC_VALUES, assert_runs_compiled
from support import assert_same_importance, import_framework

import weighin as wi
from weighin.models.dispatch import adapt_model

keras = import_framework("keras")
layers = keras.layers


def test_structured_data_model_with_lookups_and_gate_is_traced():
    import_framework("tensorflow")  # required by the lookup layers
    frame = pd.DataFrame(
        {"age": 50 + 9 * NUMERIC_VALUES[:, 0], "ward": 10 * CODES[:, 1], "grade": CODES[:, 0]}
    )
    inputs = {name: keras.Input((1,), name=name, dtype=str(frame[name].dtype)) for name in frame}
    ward_codes = layers.IntegerLookup(vocabulary=[0, 10, 20, 30, 50])(inputs["ward"])
    encoded = [
        layers.Normalization(mean=50, variance=81)(inputs["age"]),
        layers.Flatten()(layers.Embedding(6, 3, "glorot_normal")(ward_codes)),
        layers.CategoryEncoding(4, "one_hot")(inputs["grade"]),
    ]
    hidden = layers.Dense(8, "relu")(layers.concatenate(encoded))
    gated = layers.Multiply()([layers.Dense(8)(hidden), layers.Dense(8, "sigmoid")(hidden)])
    hidden = layers.LayerNormalization()(hidden + gated)[:, 1:]
    model = keras.Model(inputs, layers.Dense(1, "mish")(hidden))

    def predict_frame(rows):
        outputs = model({name: rows[[name]].to_numpy() for name in rows})
        return keras.ops.convert_to_numpy(outputs)

    assert_runs_compiled(model, frame)
    y = predict_frame(frame)
    expected = wi.permutation(predict_frame, frame, y)
    assert_same_importance(wi.permutation(model, frame, y), expected, 1e-4)
    assert np.isfinite(wi.integrated_gradients(model, frame).values).all()


def test_embedding_gradients_match_between_network_and_black_box():
    codes, numeric_values = keras.Input((2,), dtype="int32"), keras.Input((3,))
    vectors = layers.Flatten()(layers.Embedding(11, 3, "glorot_normal")(codes))
    output = layers.Dense(1)(layers.Dense(8, "tanh")(layers.concatenate([vectors, numeric_values])))
    model = keras.Model([codes, numeric_values], output)
    black_box = keras.Model([codes, numeric_values], keras.ops.clip(output, -99, 99))
    assert wi.garson(model).values.sum() == pytest.approx(1)
    assert_same_importance(wi.sensitivity(black_box, INPUTS), wi.sensitivity(model, INPUTS), 1e-3)


def assert_traced_exactly(model, X):
    structure = adapt_model(model).structure
    inputs = structure.input_mapping.transform(X) if structure.input_mapping else X
    expected = keras.ops.convert_to_numpy(model(X))
    np.testing.assert_allclose(structure.network.predict(inputs), expected, atol=1e-5)


def tanh(x):
    return keras.ops.where(x > 4, 0.0, keras.ops.tanh(x))


class ReLU(layers.ReLU):
    __module__ = layers.ReLU.__module__


def apply_patched_layer(x):
    layer = layers.Dense(4)
    layer.call = lambda inputs, training=None: keras.ops.abs(layers.Dense.call(layer, inputs))
    return layer(x)


UNTRACEABLE_STEPS = {
    "function named tanh": lambda x: layers.Dense(4, tanh)(x),
    "gate named tanh": lambda x: x * layers.Activation("sigmoid")(layers.Activation(tanh)(x)),
    "class named ReLU": lambda x: ReLU()(x),
    "call replaced on the instance": apply_patched_layer,
    "integer cast": lambda x: keras.ops.cast(keras.ops.cast(x, "int32"), "float32"),
    "average reduction": lambda x: keras.ops.average(layers.Reshape((2, 2))(x), axis=2),
    "normalization over rows": lambda x: layers.LayerNormalization(0, center=False, scale=False)(x),
}
TRACEABLE_STEPS = {
    "keras.ops activation": lambda x: layers.Dense(4, keras.ops.tanh)(x),
    "elu alpha": lambda x: keras.ops.elu(x, alpha=0.3),
    "float cast": lambda x: keras.ops.cast(x, "float32"),
    "channels first": lambda x: layers.Flatten("channels_first")(layers.Reshape((2, 2))(x)),
}


def build_model_with_step(step):
    inputs = keras.Input((3,))
    return keras.Model(inputs, layers.Dense(1)(step(layers.Dense(4)(inputs))))


@pytest.mark.parametrize("name", UNTRACEABLE_STEPS)
def test_unrecognized_layer_makes_a_black_box(name):
    assert adapt_model(build_model_with_step(UNTRACEABLE_STEPS[name])).structure.network is None


@pytest.mark.parametrize("name", TRACEABLE_STEPS)
def test_recognized_layer_is_traced_exactly(name):
    assert_traced_exactly(build_model_with_step(TRACEABLE_STEPS[name]), NUMERIC_VALUES)


def build_lookup_model(*steps):
    return keras.Sequential([keras.Input((1,), dtype="int32"), *steps, layers.Dense(1)])


def test_category_encoding_accepts_code_minus_one():
    model = build_lookup_model(layers.CategoryEncoding(3, "one_hot"))
    assert_traced_exactly(model, np.array([[-1], [0], [2]], np.int32))


def test_embedding_wraps_negative_codes():
    model = build_lookup_model(layers.Embedding(3, 2, "glorot_normal"), layers.Flatten())
    assert_traced_exactly(model, np.array([[-1], [0], [-3], [1]], np.int32))


@pytest.mark.parametrize("mask_token", [5, 10])
def test_mask_token_is_not_out_of_vocabulary(mask_token):
    import_framework("tensorflow")
    lookup = layers.IntegerLookup(
        vocabulary=[1, 2, 9], mask_token=mask_token, output_mode="one_hot"
    )
    assert_traced_exactly(build_lookup_model(lookup), np.array([[1], [5], [7], [10]], np.int32))


def test_product_of_masked_embeddings_makes_a_black_box():
    inputs = [keras.Input((1,), dtype="int32") for _ in range(2)]
    vectors = [layers.Embedding(3, 2, mask_zero=True)(codes) for codes in inputs]
    model = keras.Model(inputs, layers.Dense(1)(layers.Flatten()(layers.Multiply()(vectors))))
    assert "mask" in adapt_model(model).structure.black_box_reason
