"""Models with several named heads, each with its own target type."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from support import (
    add_noise,
    assert_same_importance,
    has_note,
    import_framework,
    raises_code,
    sample_labels,
    sample_normal,
)

import weighin as wi

X = sample_normal(800, 5).astype(np.float32)
COLOR_NAMES = ["blue", "green", "red"]
PriceAndColor = namedtuple("PriceAndColor", "price color")


def predict_price(X):
    return 1000 * X[:, 0]


def predict_logit(X):
    return 3 * X[:, 1:2]


def predict_probability(X):
    return expit(predict_logit(X))


def predict_color(X):
    return softmax(2 * X[:, 1:4], axis=1)


def predict_shape(X):
    return softmax(2 * X[:, 3:5], axis=1)


Y_PRICE = add_noise(predict_price(X), 500)
Y_BINARY = sample_labels(predict_probability(X))
Y_COLOR = np.array(COLOR_NAMES)[sample_labels(predict_color(X))]
Y_SHAPE = sample_labels(predict_shape(X))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (
            lambda X: {"price": predict_price(X), "color": predict_color(X)},
            {"color": Y_COLOR, "price": Y_PRICE},
        ),
        (
            lambda X: PriceAndColor(predict_price(X), predict_color(X)),
            pd.DataFrame({"color": Y_COLOR, "price": Y_PRICE}),
        ),
        (lambda X: (predict_price(X), predict_color(X)), [Y_PRICE, Y_COLOR]),
    ],
)
def test_regression_and_classification_heads_match_separate_models(model, y):
    expected_results = [
        wi.permutation(predict_price, X, Y_PRICE),
        wi.permutation(predict_color, X, Y_COLOR),
    ]
    result = wi.permutation(model, X, y)
    names = ("0", "1") if isinstance(y, list) else ("price", "color")
    for name, expected in zip(names, expected_results, strict=True):
        np.testing.assert_allclose(result.by_output[:, result.outputs.index(name)], expected.values)
        assert_same_importance(wi.permutation(model, X, y, output=name), expected)
    assert has_note(result, "head_losses_normalized")
    assert result.matters.tolist() == [True] * 4 + [False]
    assert result.constant_baseline == pytest.approx(1)
    assert wi.sage(model, X, y).values.sum() == pytest.approx(1 - result.baseline, rel=0.01)
    assert wi.explain(model, X, y).effects.lines[0] != "y"


def test_two_softmax_heads_are_scored_separately():
    def predict_both(X):
        return {"color": predict_color(X), "shape": predict_shape(X)}

    color_result = wi.permutation(predict_color, X, Y_COLOR, scoring="accuracy")
    shape_result = wi.permutation(predict_shape, X, Y_SHAPE, scoring="accuracy")
    result = wi.permutation(
        predict_both, X, {"shape": Y_SHAPE, "color": Y_COLOR}, scoring="accuracy"
    )
    np.testing.assert_allclose(result.values, (color_result.values + shape_result.values) / 2)
    single_target_result = wi.permutation(predict_both, X, Y_COLOR)
    assert_same_importance(single_target_result, wi.permutation(predict_color, X, Y_COLOR))
    assert has_note(single_target_result, "head_selected")
    assert wi.sensitivity(predict_both, X).outputs[-1] == "shape: 1"


@pytest.mark.parametrize(
    "model",
    [
        lambda X: {"logit": predict_logit(X), "probability": predict_probability(X)},
        lambda X: (predict_probability(X), predict_logit(X)),
        lambda X: (predict_logit(X), (np.zeros((1, len(X), 8)), None), 0.5),
        lambda X: (predict_logit(X), X),
        lambda X: pd.DataFrame({"p": predict_probability(X)[:, 0], "label": 1 * (X[:, 1] > 0)}),
        lambda X: pd.DataFrame({"z": predict_logit(X)[:, 0], "p": predict_probability(X)[:, 0]}),
        lambda X: pd.DataFrame(
            {
                "p0": predict_probability(-X)[:, 0],
                "p1": predict_probability(X)[:, 0],
                "label": 1 * (X[:, 1] > 0),
            }
        ),
    ],
)
def test_auxiliary_outputs_of_binary_classifier_are_ignored(model):
    expected = wi.permutation(predict_logit, X, Y_BINARY)
    assert_same_importance(wi.permutation(model, X, Y_BINARY), expected, 1e-4)


@pytest.mark.parametrize("y", [Y_COLOR, pd.get_dummies(Y_COLOR)], ids=["labels", "one-hot"])
def test_frame_columns_name_classes(y):
    def predict_frame(X):
        frame = pd.DataFrame(predict_color(X), columns=COLOR_NAMES)[["red", "blue", "green"]]
        return frame.assign(label=frame.idxmax(axis=1))

    expected = wi.permutation(predict_color, X, Y_COLOR)
    assert_same_importance(wi.permutation(predict_frame, X, y), expected)


@pytest.mark.parametrize(
    ("model", "y", "code"),
    [
        (lambda X: (predict_price(X), X[:, 1]), Y_PRICE, "ambiguous_head"),
        (lambda X: (predict_price(X), X[:, 1]), None, "ambiguous_head"),
        (lambda X: {"a": X[:, 0], "b": X[:, 1]}, X[:, [1, 0]], "ambiguous_target_assignment"),
        (lambda X: [X[:, 0], X[:, 1]], X[:, [1, 0]], "ambiguous_target_assignment"),
        (
            lambda X: np.hstack([predict_logit(X), predict_probability(X)]),
            Y_BINARY,
            "logit_probability_pair",
        ),
    ],
)
def test_ambiguous_heads_are_rejected(model, y, code):
    with raises_code(code):
        wi.explain(model, X, y)


def test_output_with_small_variance_is_not_masked():
    model = wi.Network.from_weights([np.array([[1000, 0], [0, 1], [10, 0], [0, 0], [0, 0]])])
    y = model.predict(X) + sample_normal(800, 2, seed=5) * [1000, 0.1]
    result = wi.permutation(model, X, y)
    assert has_note(result, "outputs_standardized")
    assert result.matters[:2].all()
    assert set(result.ranking[:2]) == {"x0", "x1"}
    np.testing.assert_allclose(result.by_output[:, 1], wi.permutation(model, X, y, output=1).values)
    assert has_note(wi.permutation(model, X, y, scoring="mse"), "output_scales_differ")


def test_all_onnx_outputs_are_heads(tmp_path):
    torch = import_framework("torch")

    class TwoHeadModule(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = torch.nn.Linear(5, 1), torch.nn.Linear(5, 1)

        def forward(self, x):
            return self.a(x), self.b(x)

    module, path = TwoHeadModule(), tmp_path / "two_heads.onnx"
    torch.onnx.export(module, (torch.zeros(1, 5),), path, output_names=["a", "b"], dynamo=False)
    y_a, y_b = (outputs.detach().numpy() for outputs in module(torch.tensor(X)))
    model = wi.load_model(path)
    for actual, expected in [
        (wi.permutation(model, X, {"b": y_b, "a": y_a}), wi.permutation(module, X, [y_a, y_b])),
        (wi.permutation(model, X, y_b, output="b"), wi.permutation(module.b, X, y_b)),
        (wi.sensitivity(module, X, output=1), wi.sensitivity(module.b, X)),
    ]:
        assert_same_importance(actual, expected, 1e-4)
    assert_same_importance(wi.olden(model, output="b"), wi.olden(module.b))


@pytest.mark.parametrize("returns_dict", [False, True])
def test_keras_heads_are_matched_by_name(returns_dict):
    keras = import_framework("keras")
    inputs = keras.Input((5,))
    layers = {"z": keras.layers.Dense(1, name="z"), "a": keras.layers.Dense(3, "softmax", name="a")}
    outputs = {name: layer(inputs) for name, layer in layers.items()}
    model = keras.Model(inputs, outputs if returns_dict else list(outputs.values()))
    y = {"a": sample_labels(predict_color(X)), "z": Y_PRICE / 1000}
    result = wi.permutation(model, X, y)
    for name, output in outputs.items():
        head_model = keras.Model(inputs, output)
        expected = wi.permutation(head_model, X, y[name]).values
        actual = result.by_output[:, result.outputs.index(name)]
        np.testing.assert_allclose(actual, expected, atol=1e-4)
        head_sensitivity = wi.sensitivity(head_model, X)
        assert_same_importance(wi.sensitivity(model, X, output=name), head_sensitivity, 1e-4)
