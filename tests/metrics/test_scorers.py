"""scikit-learn's scorers and metric names give the same scores as in scikit-learn."""

import numpy as np
import pytest
from scoring_fixtures import LINEAR_MODEL, Y_BINARY, Y_CONTINUOUS, Y_MULTICLASS, X
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from support import add_noise, import_framework, raises_code, sample_normal

import weighin as wi


class HighThresholdClassifier(MLPClassifier):
    def predict(self, X):
        return self.classes_[(self.predict_proba(X)[:, 1] > 0.9) * 1]


CLASSIFIER_FACTORIES = {
    "logistic": LogisticRegression,
    "saturated": lambda: make_pipeline(StandardScaler(), LogisticRegression(alpha=1e-9)),
    "margins only": LinearSVC,
    "inconsistent responses": lambda: SVC(probability=True, random_state=0),
    "threshold": lambda: FixedThresholdClassifier(LogisticRegression(), threshold=0.2),
    "subclass": lambda: HighThresholdClassifier(
        hidden_layer_sizes=4, learning_rate_init=0.1, random_state=0
    ),
}
HINGE_SCORER = metrics.make_scorer(metrics.hinge_loss, response_method="decision_function")
SCORERS = [
    *["accuracy", "f1", "precision", "jaccard", "roc_auc", "average_precision"],
    "neg_mean_absolute_percentage_error",
    metrics.make_scorer(metrics.recall_score, pos_label=2),
    HINGE_SCORER,
    lambda model, X, y: np.mean(model.predict(X) == y),
]


@pytest.mark.parametrize("name", CLASSIFIER_FACTORIES)
def test_baseline_equals_scorer_on_estimator(name):
    y = Y_BINARY + 1
    y_train = 1 + (X[:, 0] > 0) if name == "saturated" else y
    model = CLASSIFIER_FACTORIES[name]().fit(X, y_train)
    for scoring in SCORERS:
        if scoring is HINGE_SCORER and name == "subclass":
            continue
        result = wi.permutation(model, X, y, scoring=scoring, n_repeats=1)
        assert result.baseline == pytest.approx(abs(metrics.get_scorer(scoring)(model, X, y)))


@pytest.mark.parametrize("name", ["roc_auc", "average_precision", "recall"])
def test_non_additive_metric_covers_all_batches(name):
    inputs = sample_normal(300_000, 2)
    y = np.isin(np.arange(len(inputs)), add_noise(inputs[:, 0]).argsort()[-12:])
    model = wi.Network.from_weights([[5, 0]], [[-19]], output_activation="sigmoid")
    probabilities = model.predict(inputs)[:, 0]
    predictions = probabilities > 0.5 if name == "recall" else probabilities
    expected = getattr(metrics, f"{name}_score")(y, predictions)
    result = wi.permutation(model, inputs, y, scoring=name, n_repeats=1)
    assert result.baseline == pytest.approx(expected)
    assert result.shuffled == pytest.approx([0.5 * (name == "roc_auc"), expected], abs=0.25)
    assert result.values[1] == 0


def test_neg_log_loss_is_clipped_as_in_sklearn():
    model = LogisticRegression(alpha=1e-9).fit(X, X[:, 0] > 0)
    result = wi.permutation(model, X, Y_BINARY == 1, scoring="neg_log_loss")
    expected = metrics.log_loss(Y_BINARY, model.predict_proba(X))
    assert result.baseline == pytest.approx(expected, 1e-3)


def test_custom_threshold_affects_score_but_not_effects():
    create_classifier = CLASSIFIER_FACTORIES["threshold"]
    model = create_classifier().fit(X, Y_BINARY)
    report = wi.explain(model, X, Y_BINARY, scoring="recall")
    assert report.effects["x0"] == wi.effects(model, X)["x0"]
    retrained = wi.drop_column(create_classifier(), X, Y_BINARY, scoring="recall")
    expected = metrics.recall_score(Y_BINARY, model.predict(X))
    assert retrained.baseline == pytest.approx(expected, abs=0.02)


def test_skorch_threshold_is_applied():
    skorch, torch = import_framework("skorch"), import_framework("torch")
    inputs, y = X.astype(np.float32), Y_BINARY.astype(np.float32)
    model = skorch.NeuralNetBinaryClassifier(
        torch.nn.Linear(3, 1), threshold=0.2, lr=0.3, verbose=0
    )
    expected = metrics.recall_score(y, model.fit(inputs, y).predict(inputs))
    assert wi.permutation(model, inputs, y, scoring="recall").baseline == pytest.approx(expected)


def test_scikeras_target_encoder_is_applied():
    keras = import_framework("keras")

    class ScaledTargetRegressor(import_framework("scikeras.wrappers").KerasRegressor):
        @property
        def target_encoder(self):
            return StandardScaler()

    inputs, prices = X.astype(np.float32), 100 * Y_CONTINUOUS[:, None] + 500
    network = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model = ScaledTargetRegressor(network, loss="mse", verbose=0).initialize(inputs, prices)
    expected = metrics.mean_squared_error(prices, model.predict(inputs))
    assert wi.permutation(model, inputs, prices).baseline == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "name", ["roc_auc_ovr", "roc_auc_ovr_weighted", "roc_auc_ovo", "f1_macro", "top_k_accuracy"]
)
def test_absent_class_is_excluded_from_average(name):
    row_mask, model = Y_MULTICLASS != 1, LogisticRegression().fit(X, Y_MULTICLASS)
    y, probabilities = Y_MULTICLASS[row_mask], model.predict_proba(X[row_mask])
    aucs = [metrics.roc_auc_score(y == label, probabilities[:, label]) for label in (0, 2)]
    expected = {
        "roc_auc_ovr_weighted": np.average(aucs, weights=[sum(y == 0), sum(y == 2)]),
        "f1_macro": metrics.f1_score(y, probabilities.argmax(axis=1), average="macro"),
        "top_k_accuracy": metrics.top_k_accuracy_score(y, probabilities, labels=[0, 1, 2]),
    }.get(name, np.mean(aucs))
    result = wi.permutation(model, X[row_mask], y, scoring=name, n_repeats=1)
    assert result.baseline == pytest.approx(expected)


def test_scorer_that_reads_inputs_is_rejected():
    def score_with_inputs(model, X, y):
        return np.mean(X[:, 0] * model.predict(X))

    with raises_code("scoring_failed"):
        wi.permutation(LINEAR_MODEL, X, Y_CONTINUOUS, scoring=score_with_inputs)
