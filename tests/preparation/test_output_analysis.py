"""The meaning of a model's outputs, with and without targets."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from support import (
    add_noise,
    assert_same_importance,
    has_note,
    import_framework,
    make_linear_network,
    raises_code,
    sample_labels,
    sample_normal,
)

import weighin as wi

X = sample_normal(600, 3)
SEQUENCES = sample_normal(200, 24).reshape(200, 3, 8).astype(np.float32)
SOFTMAX_MODEL = wi.Network.from_weights([3 * np.eye(3)], output_activation="softmax")
CODES = sample_labels(SOFTMAX_MODEL.predict(X))
LEVELS = ["low", "medium", "high"]
CATEGORICAL = pd.Categorical.from_codes(CODES, LEVELS)


@pytest.mark.parametrize(
    "y",
    [
        CATEGORICAL,
        pd.Series(CATEGORICAL),
        pd.DataFrame({"level": CATEGORICAL}),
        CATEGORICAL.add_categories("unused"),
        pd.Categorical.from_codes(CODES, [30, 10, 20]),
    ],
)
def test_category_order_maps_labels_to_outputs(y):
    expected = wi.permutation(SOFTMAX_MODEL, X, CODES)
    assert_same_importance(wi.permutation(SOFTMAX_MODEL, X, y), expected)


def test_category_order_identifies_a_class_without_rows():
    rows = CODES != 1
    result = wi.permutation(SOFTMAX_MODEL, X[rows], CATEGORICAL[rows])
    assert result.outputs == tuple(LEVELS)
    assert result.baseline == pytest.approx(
        wi.permutation(SOFTMAX_MODEL, X[rows], CODES[rows]).baseline
    )


def test_category_order_applies_to_each_head():
    def predict(X):
        return {"amount": X[:, 0], "level": SOFTMAX_MODEL.predict(X)}

    amounts = add_noise(X[:, 0])
    result = wi.permutation(predict, X, {"level": CATEGORICAL, "amount": amounts})
    assert_same_importance(result, wi.permutation(predict, X, {"level": CODES, "amount": amounts}))


def test_model_trained_on_sorted_labels_overrides_the_category_order():
    y = pd.Categorical(np.array(sorted(LEVELS))[CODES], LEVELS)
    expected = wi.permutation(SOFTMAX_MODEL, X, CODES)
    assert_same_importance(wi.permutation(SOFTMAX_MODEL, X, y), expected)


def test_one_hot_target_columns_are_matched_to_the_classes_by_name():
    labels = np.asarray(CATEGORICAL)
    model = LogisticRegression().fit(X, labels)
    expected = wi.permutation(model, X, labels)
    assert_same_importance(wi.permutation(model, X, pd.get_dummies(CATEGORICAL)), expected)
    assert_same_importance(wi.permutation(model, X, CATEGORICAL), expected)


@pytest.mark.parametrize(
    "model",
    [LogisticRegression().fit(X, CODES), SOFTMAX_MODEL, lambda X: softmax(X, axis=1)],
    ids=["declared", "traced", "observed"],
)
def test_probabilities_are_not_accepted_as_logits(model):
    with raises_code("output_kind_conflict"):
        wi.shapley(model, X[:5], output_kind="logits")
    with raises_code("output_kind_conflict"):
        wi.permutation(model, X, CODES, output_kind="logits")


def test_declared_probabilities_are_validated_without_targets():
    with raises_code("probabilities_out_of_range"):
        wi.sobol(make_linear_network(1, 2, 3), X, output_kind="probabilities")


@pytest.mark.parametrize(
    "method", [wi.sobol, wi.sensitivity, wi.integrated_gradients, wi.shapley, wi.effects]
)
def test_result_without_targets_names_its_scale(method):
    model = make_linear_network(1, 2, 3)
    assert method(model, X[:50]).scale == "raw output"
    assert method(model, X[:50], output_kind="values").scale == "prediction"
    assert method(model, X[:50], output_kind="logits").scale == "probability"


def test_softmax_applies_to_each_step_of_a_sequence_output():
    def predict_logits(X):
        return np.stack([X, 2 * X], axis=1)

    result = wi.shapley(predict_logits, X[:5], output_kind="logits")
    np.testing.assert_allclose(result.predictions, softmax(predict_logits(X[:5]), 2).reshape(5, 6))


def test_sigmoid_regression_has_the_same_interactions_with_and_without_targets():
    model = wi.Network.from_weights([[2.0, 2.0, 0.0]], output_activation="sigmoid")
    y = add_noise(expit(2 * X[:, 0] + 2 * X[:, 1]), 0.05)
    for result in (
        wi.interactions(model, X),
        wi.explain(model, X, y, methods="interactions").interactions,
    ):
        assert result.score == "logit"
        assert not result.values.any()


@pytest.mark.parametrize("has_sigmoid", [True, False])
def test_pytorch_black_box_is_measured_on_logits_only_after_a_sigmoid(has_sigmoid):
    torch = import_framework("torch")

    class AdditiveModule(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution = torch.nn.Conv1d(3, 1, 3)

        def forward(self, x):
            sums = self.convolution(x).sum(dim=2)
            return torch.sigmoid(sums).squeeze(1) if has_sigmoid else 0.5 + sums / 20

    torch.manual_seed(0)
    result = wi.interactions(AdditiveModule(), SEQUENCES)
    assert result.score == ("logit" if has_sigmoid else "raw output")
    assert result.values.max() < 1e-6 * result.variance


@pytest.mark.parametrize("is_operation", [False, True])
def test_keras_black_box_with_a_sigmoid_is_measured_on_logits(is_operation):
    keras = import_framework("keras")
    keras.utils.set_random_seed(0)
    inputs = keras.Input((3, 8))
    logits = keras.layers.Flatten()(keras.layers.Conv1D(1, 3)(inputs))
    head = keras.ops.sigmoid if is_operation else keras.layers.Dense(1, "sigmoid")
    result = wi.interactions(keras.Model(inputs, head(logits)), SEQUENCES)
    assert result.score == "logit"
    assert result.values.max() < 1e-6 * result.variance


def test_onnx_black_box_with_a_sigmoid_is_measured_on_logits(tmp_path):
    torch = import_framework("torch")
    torch.manual_seed(0)
    layers = torch.nn.Conv1d(3, 1, 8), torch.nn.Sigmoid(), torch.nn.Flatten()
    path = tmp_path / "model.onnx"
    example, axes = (torch.zeros(1, 3, 8),), {"x": {0: "rows"}}
    torch.onnx.export(
        torch.nn.Sequential(*layers),
        example,
        path,
        input_names=["x"],
        dynamic_axes=axes,
        dynamo=False,
    )
    assert wi.interactions(wi.load_model(path), SEQUENCES).score == "logit"


def test_head_that_may_be_hidden_features_is_ambiguous_without_targets():
    def predict(X):
        return {"prediction": X[:, 0], "hidden_features": np.tanh(X)}

    with raises_code("ambiguous_head", "hidden_features"):
        wi.sobol(predict, X)
    assert not wi.sobol(predict, X, output="prediction").values[1:].any()
    assert has_note(wi.sobol(predict, X, output_kind="values"), "all_heads", "hidden_features")
