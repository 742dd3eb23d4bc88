"""A model is explained through its public methods, whichever of them are customized."""

from functools import wraps

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFE
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from support import (
    assert_same_importance,
    import_framework,
    make_linear_network,
    raises_code,
    sample_normal,
)

import weighin as wi

X = sample_normal(300, 3)
Y = X[:, 0] + X[:, 1]


def add_rule(outputs, rows):
    return (outputs.T + 5 * (rows[:, 2] > 1)).T


class RuleRegressor(MLPRegressor):
    @wraps(MLPRegressor.predict)
    def predict(self, X):
        return add_rule(super().predict(X), X)


class RulePCA(PCA):
    def transform(self, X):
        return add_rule(super().transform(X), X)


RulePCA.__name__ = "PCA"


def patch_method(instance, name):
    original = getattr(instance, name)
    setattr(instance, name, lambda rows: add_rule(original(rows), rows))
    return instance


def patch_step(*transformers):
    pipeline = make_pipeline(*transformers, Ridge()).fit(X, Y)
    patch_method(pipeline[-2], "transform")
    return pipeline


@pytest.mark.parametrize(
    "build_model",
    [
        lambda: RuleRegressor(hidden_layer_sizes=(4,), random_state=0).partial_fit(X, Y),
        lambda: patch_method(Ridge().fit(X, Y), "predict"),
        lambda: patch_method(make_pipeline(StandardScaler(), Ridge()).fit(X, Y), "predict"),
        lambda: make_pipeline(RulePCA(2), Ridge()).fit(X, Y),
        lambda: patch_step(PCA(2)),
        lambda: patch_step(PCA(), StandardScaler()),
        lambda: patch_step(make_pipeline(StandardScaler())),
    ],
)
def test_overridden_method_is_called_and_not_traced(build_model):
    model = build_model()
    y = model.predict(X)
    expected = wi.permutation(lambda rows: model.predict(rows), X, y)
    assert_same_importance(wi.permutation(model, X, y), expected)
    with raises_code("network_required"):
        wi.garson(model, X)


def test_subclass_that_only_customizes_training_is_traced():
    class CenteredRidge(Ridge):
        def fit(self, X, y):
            return super().fit(X, y - y.mean())

    assert wi.olden(CenteredRidge().fit(X, Y)).ranking[-1] == "x2"


def test_original_bound_method_ignores_a_later_override():
    model = Ridge().fit(X, Y)
    predict = model.predict
    expected = wi.permutation(model, X, Y)
    patch_method(model, "predict")
    assert_same_importance(wi.permutation(predict, X, Y), expected)


def test_network_subclass_is_explained_through_its_own_predict():
    class RuleNetwork(wi.Network):
        def predict(self, X):
            return add_rule(super().predict(X), X)

    network = RuleNetwork(make_linear_network(1, 1, 0).layers)
    expected = wi.permutation(lambda rows: network.predict(rows), X, Y)
    assert_same_importance(wi.permutation(network, X, Y), expected)


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("class_count", [3, 4])
def test_one_against_one_margins_are_not_class_logits(class_count, is_nested):
    labels = np.arange(len(X)) % class_count
    rows = np.column_stack([labels + 0.1 * X[:, 0], X[:, 1]])
    model = SVC(kernel="linear", decision_function_shape="ovo")
    model = (RFE(model, n_features_to_select=2) if is_nested else model).fit(rows, labels)
    result = wi.permutation(model, rows, labels)
    assert result.baseline < 0.1 * result.constant_baseline
    assert list(result.matters) == [True, False]


@pytest.mark.parametrize("customization", ["softmax", "dataset", "collate", "instance_method"])
def test_skorch_log_loss_is_that_of_predict_proba(customization):
    torch, skorch = import_framework("torch"), import_framework("skorch")

    class ShiftedDataset(skorch.dataset.Dataset):
        def transform(self, X, y):
            return super().transform(X[::-1].copy(), y)

    def collate_negated(items):
        inputs, targets = torch.utils.data.default_collate(items)
        return -inputs, targets

    torch.manual_seed(0)
    rows, labels = X.astype(np.float32), X.argmax(axis=1)
    module = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Softmax(dim=1))
    arguments = {
        "dataset": {"dataset": ShiftedDataset},
        "collate": {"iterator_valid__collate_fn": collate_negated},
    }.get(customization, {})
    classifier = skorch.NeuralNetClassifier(
        module, criterion=torch.nn.CrossEntropyLoss, lr=2, train_split=None, verbose=0, **arguments
    ).fit(rows, labels, epochs=2)
    if customization == "instance_method":
        predict_proba = classifier.predict_proba
        classifier.predict_proba = lambda inputs: predict_proba(-inputs)
    result = wi.permutation(classifier, rows, labels, n_repeats=1)
    assert result.baseline == pytest.approx(log_loss(labels, classifier.predict_proba(rows)), 1e-4)
