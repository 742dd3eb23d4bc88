import numpy as np
import pytest
from support import (
    add_noise,
    has_note,
    make_linear_network,
    raises_code,
    sample_normal,
    wrap_as_black_box,
)

import weighin as wi

MODEL = make_linear_network(1, -2, 0.5)
INDEPENDENT_X = sample_normal(6000, 3)
X = INDEPENDENT_X @ np.array([[1, 0.8, 0], [0, 0.6, 0], [0, 0, 2]])
Y = add_noise(MODEL.predict(X)[:, 0])
LABELS = np.arange(len(X)) % 20


def test_conditional_is_added_only_for_dependent_features():
    report = wi.explain(MODEL, X, Y)
    assert list(report) == ["permutation", "conditional", "sensitivity", "garson", "olden"]
    assert has_note(report, "dependent_features", "x0", "x1")
    assert report["permutation"] == wi.permutation(MODEL, X, Y)
    assert "conditional" not in wi.explain(MODEL, INDEPENDENT_X, Y)


def test_feature_dependence_is_measured_on_the_weighted_rows():
    is_weighted = np.arange(len(X)) % 2 == 0
    # Over all rows, x1 is uncorrelated with x0.
    mixed_X = np.where(is_weighted[:, None], X, X * [1, -1, 1])
    y = add_noise(MODEL.predict(mixed_X)[:, 0])
    assert "conditional" in wi.explain(MODEL, mixed_X, y, sample_weight=1.0 * is_weighted)


def test_default_methods_depend_on_available_inputs():
    assert list(wi.explain(MODEL)) == ["garson", "gedeon", "olden"]
    assert list(wi.explain(MODEL, X)) == ["sobol", "sensitivity", "garson", "olden"]
    assert list(wi.explain(wrap_as_black_box(MODEL), INDEPENDENT_X, Y)) == ["permutation"]


@pytest.mark.parametrize(
    ("methods", "options"),
    [
        (["permutation", "garson"], {"by": LABELS}),
        (["garson"], {"groups": LABELS}),
        (["shapley", "olden"], {"time": LABELS}),
        (["sobol"], {"scoring": "r2"}),
        (["sensitivity"], {"n_repeats": 3}),
    ],
)
def test_option_that_requested_methods_cannot_apply_raises(methods, options):
    with raises_code("unsupported_option", *options):
        wi.explain(MODEL, X, Y, methods=methods, **options)


def test_scoring_without_targets_raises():
    with raises_code("unsupported_option", "scoring"):
        wi.explain(MODEL, X, scoring="r2")


def test_default_report_with_segments_notes_that_weights_have_none():
    report = wi.explain(MODEL, X, Y, by=LABELS % 2)
    segmented = [name for name, result in report.items() if result.segments]
    assert segmented == ["permutation", "conditional", "sensitivity"]
    assert list(report.effects.segments) == [0, 1]
    assert has_note(report, "weights_not_segmented")


def test_single_row_attributions_have_no_segments():
    report = wi.explain(MODEL, X, Y, methods="permutation", row=3, by=LABELS % 2)
    assert report.attributions.importance().segments is None
    assert not has_note(report, "empty_segment")
    with raises_code("unsupported_option", "by", "row"):
        wi.explain(MODEL, X, Y, methods="shapley", row=3, by=LABELS % 2)


def test_calibration_curve_and_settings_reflect_sample_weights():
    y = np.arange(len(X)) % 2
    constant_classifier = wi.Network.from_weights([[1e-6, 0, 0]], output_activation="sigmoid")
    report = wi.explain(constant_classifier, X, y, methods="permutation", sample_weight=1 + 8 * y)
    np.testing.assert_allclose(report.fit.observed, 0.9, atol=0.03)
    assert report.settings["row_options"] == ["sample_weight"]


def test_rows_with_zero_weight_do_not_contribute_to_sensitivity():
    def predict(X):
        return X[:, 0] + 5 * X[:, 1] * np.maximum(X[:, 2], 0)

    features = sample_normal(500, 3)
    weights, methods = 1.0 * (features[:, 2] < -0.1), ["permutation", "sensitivity"]
    report = wi.explain(
        predict, features, predict(features), methods=methods, sample_weight=weights
    )
    np.testing.assert_allclose(report["sensitivity"].values, [1, 0, 0], atol=0.1)


@pytest.mark.parametrize(("level_count", "is_copy"), [(100_000, False), (300, False), (30, True)])
def test_identifier_columns_are_dependent_only_if_one_determines_the_other(level_count, is_copy):
    identifiers = np.random.default_rng(0).integers(level_count, size=(600, 2))
    identifiers[:, 1] = identifiers[:, 0 if is_copy else 1]

    def predict(X):
        return np.sin(X).sum(axis=1)

    report = wi.explain(predict, identifiers, add_noise(predict(identifiers)), categorical=[0, 1])
    assert ("conditional" in report) == is_copy
