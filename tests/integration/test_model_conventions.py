"""Conventions for inputs, outputs and targets that are easy to misinterpret."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neural_network import MLPClassifier
from support import import_framework, make_linear_network, sample_normal

import weighin as wi


def build_torch_module(function):
    class FunctionModule(import_framework("torch").nn.Module):
        def forward(self, x):
            return function(x)

    return FunctionModule()


def test_list_of_frames_keeps_its_column_names():
    numeric = pd.DataFrame(sample_normal(300, 2).astype(np.float32), columns=["age", "pay"])
    towns = pd.DataFrame({"town": np.random.default_rng(0).integers(30, size=300)})

    def predict(frames):
        return frames[0].pay + (frames[1].town > 9)

    result = wi.permutation(predict, [numeric, towns], predict([numeric, towns]).to_numpy())
    assert result.ranking == ("pay", "town", "age")


def test_multiclass_auc_ignores_a_class_that_is_absent_from_y():
    X = sample_normal(600, 4)
    network = wi.Network.from_weights(
        [np.diag([3.0, 3, 3, 0])], [[0, 0, 0, -6]], output_activation="softmax"
    )
    result = wi.permutation(network, X, X[:, :3].argmax(1), scoring="roc_auc_ovr")
    assert result.baseline > 0.99
    assert (result.values[:3] > 0.1).all()
    assert result.values[3] == 0


def test_custom_concordance_is_treated_as_higher_is_better():
    def concordance(time, risk):
        time, risk = np.ravel(time), np.ravel(risk)
        return (risk[:, None] > risk)[time[:, None] < time].mean()

    rng = np.random.default_rng(1)
    X = rng.normal(size=(120, 3))
    time = rng.exponential(np.exp(-X @ [1, 0.5, 0]))
    result = wi.permutation(
        make_linear_network(1, 0.5, 0), X, time, scoring=concordance, n_repeats=5
    )
    assert result.values[0] == pytest.approx(0.21, abs=0.05)


def test_custom_loss_receives_time_and_event_columns():
    def discordance(y, risk):
        time, event = np.asarray(y).T
        risk = np.ravel(risk)
        return (risk[:, None] <= risk)[(time[:, None] < time) & (event[:, None] > 0)].mean()

    rng = np.random.default_rng(1)
    X = rng.normal(size=(200, 3))
    event_times = rng.exponential(np.exp(-X @ [1, 0.5, 0]))
    censoring_times = rng.exponential(2, 200)
    y = np.c_[np.minimum(event_times, censoring_times), event_times < censoring_times]
    result = wi.permutation(make_linear_network(1, 0.5, 0), X, y, scoring=discordance)
    np.testing.assert_allclose(result.values, [0.227, 0.046, 0], atol=0.03)


def test_named_heads_are_matched_to_targets_by_name():
    model = build_torch_module(
        lambda x: {"low": 3 * x[:, :1] + x[:, 1:2], "high": 3 * x[:, :1] + x[:, 2:3]}
    )
    X = sample_normal(2000, 3).astype(np.float32)
    result = wi.permutation(model, X, {"high": X @ [3, 0, 1], "low": X @ [3, 1, 0]})
    np.testing.assert_allclose(result.values, [18, 1, 1], rtol=0.15)


def test_logit_and_probability_heads_are_not_treated_as_two_classes():
    model = build_torch_module(
        lambda x: {"logits": 3 * x[:, :1], "probabilities": (3 * x[:, :1]).sigmoid()}
    )
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2)).astype(np.float32)
    y = (rng.random(2000) < 1 / (1 + np.exp(-3 * X[:, 0]))).astype(int)
    for options in ({}, {"output": "probabilities"}):
        assert wi.permutation(model, X, y, **options).values[0] == pytest.approx(1.03, abs=0.15)


def test_large_sentinel_in_float32_matches_the_black_box():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 3)).astype(np.float32)
    y = (X @ [0.3, 2, 1] + rng.logistic(size=4000) > 0).astype(int)
    X[rng.random(4000) < 0.2, 0] = 99_999_999
    model = MLPClassifier(
        hidden_layer_sizes=(16,), activation="tanh", learning_rate_init=0.01, random_state=0
    ).fit(X[:2000], y[:2000])
    expected = wi.permutation(lambda X: model.predict_proba(X), X[2000:], y[2000:])
    result = wi.permutation(model, X[2000:], y[2000:])
    np.testing.assert_allclose(result.values, expected.values, atol=1e-3)


def test_y_with_a_reordered_index_is_aligned_to_x():
    X = pd.DataFrame(sample_normal(300, 4, seed=1))
    y = X @ [2, 1, 0, 0]
    y = pd.concat([y[:200], y[200:].sample(frac=1, random_state=0)])
    assert wi.permutation(make_linear_network(2, 1, 0, 0), X, y).baseline < 1e-9


def test_output_selects_the_mean_of_a_distributional_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    y = 2 * X[:, 0] + np.exp(0.5 * X[:, 1]) * rng.normal(size=2000)
    mean_and_log_std = wi.Network.from_weights([np.array([[2, 0], [0, 0.5], [0, 0]])])
    result = wi.permutation(mean_and_log_std, X, y, output=0)
    np.testing.assert_allclose(result.values, [8, 0, 0], atol=0.8)


def test_one_hot_targets_with_sigmoid_outputs_are_scored_as_labels():
    X = sample_normal(600, 4)
    network = wi.Network.from_weights(
        [3 * np.eye(4)[:, :3]], [np.full(3, 2.0)], output_activation="sigmoid"
    )
    result = wi.permutation(network, X, np.eye(3)[X[:, :3].argmax(1)], scoring="accuracy")
    assert result.baseline == 1
    np.testing.assert_allclose(result.values[:3], 1 / 3, atol=0.05)
