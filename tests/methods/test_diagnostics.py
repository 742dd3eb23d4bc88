import numpy as np
import pytest
from scipy.special import expit
from support import add_noise, has_note, make_linear_network, sample_labels, sample_normal

import weighin as wi

X = sample_normal(400, 3)
MODEL = make_linear_network(2, -1, 0)
LABELS = sample_labels(expit(MODEL.predict(X)))


def test_poor_fit_warning_names_unscaled_features():
    result = wi.permutation(MODEL, 100 * X + 500, add_noise(X[:, 0]))
    assert has_note(result, "below_constant_baseline", "x0", "preprocess=")


def test_poor_fit_warning_suggests_calibration_free_metric_for_overconfident_model():
    result = wi.permutation(make_linear_network(60, -30, 0), X, LABELS)
    assert has_note(result, "below_constant_baseline", "roc_auc")


def test_inverted_feature_gets_negative_importance_note():
    result = wi.permutation(make_linear_network(2, 1, 0), X, add_noise(MODEL.predict(X)))
    assert has_note(result, "negative_importance", "x1")


def test_unchanged_discrete_metric_gets_note():
    one_class_model = wi.Network.from_weights([[0.1, 0, 0]], [[3.0]], output_activation="sigmoid")
    result = wi.permutation(one_class_model, X, LABELS, scoring="accuracy")
    assert has_note(result, "discrete_metric_unchanged")


@pytest.mark.parametrize(
    ("positive_count", "options"),
    [(4, {}), (20, {"scoring": "f1"}), (100, {"groups": np.arange(400) % 3})],
)
def test_intervals_are_omitted_for_small_samples(positive_count, options):
    y = X[:, 0].argsort().argsort() >= len(X) - positive_count
    result = wi.permutation(MODEL, X, y, output_kind="logits", **options)
    assert result.matters is None
    assert np.isnan(result.low).all()
    assert np.isfinite(result.values).all()
    assert has_note(result, "no_intervals")
