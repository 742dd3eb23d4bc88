import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import recall_score
from support import add_noise, make_linear_network, sample_labels, sample_normal

import weighin as wi

X = sample_normal(600, 2)
CLASSIFIER = wi.Network.from_weights([[2.0, 0.0]], output_activation="sigmoid")
LABELS = sample_labels(expit(2 * X[:, :1]))
SITES = np.where((LABELS == 0) & (np.arange(600) < 200), "controls", "clinic")


@pytest.mark.parametrize("method", [wi.permutation, wi.conditional])
@pytest.mark.parametrize("scoring", ["roc_auc", "recall", "average_precision"])
def test_metric_without_positive_rows_is_nan_in_that_segment_only(method, scoring):
    result = method(CLASSIFIER, X, LABELS, scoring=scoring, by=SITES)
    controls, clinic = result.segments["controls"], result.segments["clinic"]
    assert np.isnan(controls.baseline)
    assert np.isnan(controls.values).all()
    for defined in (result, clinic):
        assert np.isfinite(defined.baseline)
        assert defined.values[0] > 0.1


def test_r2_is_nan_in_a_segment_with_a_constant_target():
    y = np.maximum(add_noise(X[:, 0]), 0.1)
    result = wi.permutation(make_linear_network(1, 0), X, y, scoring="r2", by=y == 0.1)
    assert np.isnan(result.segments[True].baseline)
    assert np.isnan(result.segments[True].values).all()
    assert np.isfinite(result.segments[False].values).all()


def test_balanced_accuracy_averages_the_classes_that_occur_in_a_segment():
    def predict(X):
        return softmax(2 * X @ [[1, -1, 0], [0, 0, 1]], axis=1)

    y = sample_labels(predict(X))
    result = wi.permutation(predict, X, y, scoring="balanced_accuracy", by=y < 2)
    expected = recall_score(y, predict(X).argmax(axis=1), labels=[0, 1], average="macro")
    assert result.segments[True].baseline == pytest.approx(expected)
