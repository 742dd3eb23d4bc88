import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor
from support import (
    add_noise,
    assert_same_importance,
    has_note,
    import_framework,
    make_linear_network,
    make_random_network,
    raises_code,
    sample_normal,
    wrap_as_black_box,
)

import weighin as wi
from weighin.methods.gradient import model_gradients

CORRELATED_X = sample_normal(6000, 3) @ np.array([[1, 0.8, 0], [0, 0.6, 0], [0, 0, 2]])
SKEWED_X = np.random.default_rng(0).exponential(size=(600, 3))
COEFFICIENTS = np.array([1, -2, 0.5])
LINEAR_MODEL = make_linear_network(*COEFFICIENTS)
TANH_MODEL = make_random_network((3, 8, 1), "tanh")

for_both_methods = pytest.mark.parametrize("method", [wi.sensitivity, wi.integrated_gradients])


@pytest.mark.parametrize("model", [LINEAR_MODEL, wrap_as_black_box(LINEAR_MODEL)])
def test_sensitivity_matches_closed_form(model):
    result = wi.sensitivity(model, CORRELATED_X)
    expected = np.abs(COEFFICIENTS) * CORRELATED_X.std(axis=0)
    np.testing.assert_allclose(result.values, expected, rtol=1e-6)
    np.testing.assert_allclose(result.direction, np.sign(COEFFICIENTS))
    assert has_note(result, "finite_difference_gradients") == (model is not LINEAR_MODEL)


def test_integrated_gradients_match_closed_form():
    expected = np.abs(COEFFICIENTS * (CORRELATED_X - CORRELATED_X.mean(axis=0))).mean(axis=0)
    result = wi.integrated_gradients(LINEAR_MODEL, CORRELATED_X)
    np.testing.assert_allclose(result.values, expected, rtol=1e-6)
    assert has_note(result, "completeness_error", "0.0%")


def test_integrated_gradients_report_insufficient_steps():
    result = wi.integrated_gradients(lambda X: np.sin(5 * X[:, 0]), SKEWED_X, n_steps=1)
    assert has_note(result, "large_completeness_error", "n_steps")
    with raises_code("invalid_integer", "n_steps"):
        wi.integrated_gradients(LINEAR_MODEL, SKEWED_X, n_steps=0)


@for_both_methods
def test_opposite_signs_do_not_cancel(method):
    result = method(lambda X: 10 * X[:, 0] + 5 * X[:, 1] ** 2 + X[:, 2], sample_normal(2000, 3))
    assert set(result.ranking[:2]) == {"x0", "x1"}


@for_both_methods
@pytest.mark.parametrize(
    ("output_count", "head"), [(1, "sigmoid"), (3, "softmax"), (2, "identity")]
)
def test_exact_gradients_match_finite_differences(method, output_count, head):
    network, X = make_random_network((3, 9, 7, output_count), "silu", head), sample_normal(100, 3)
    actual, expected = method(network, X), method(wrap_as_black_box(network), X)
    assert_same_importance(actual, expected, 1e-4)
    np.testing.assert_allclose(actual.standard_errors, expected.standard_errors, rtol=1e-2)


def test_classifier_gradients_are_of_probabilities():
    X = sample_normal(500, 3)
    probabilities = expit(X @ COEFFICIENTS)
    rms_derivative = np.sqrt(np.mean((probabilities * (1 - probabilities)) ** 2))
    actual = wi.sensitivity(LINEAR_MODEL, X, output_kind="logits").values
    np.testing.assert_allclose(actual, rms_derivative * abs(COEFFICIENTS) * X.std(axis=0), 1e-6)


def test_sensitivity_is_in_units_of_raw_features():
    X = np.exp(sample_normal(3000, 1) / 3) * 50
    result = wi.sensitivity(make_linear_network(-2), X, preprocess=np.log)
    assert result.values[0] == pytest.approx(np.sqrt(np.mean(4 / X**2)) * X.std(), rel=0.02)
    assert result.direction[0] < -0.9


def test_tree_features_are_nan_rather_than_zero():
    y = add_noise(CORRELATED_X @ COEFFICIENTS)
    forest = RandomForestRegressor(3, max_depth=3, random_state=0).fit(CORRELATED_X, y)
    result = wi.sensitivity(forest, CORRELATED_X[:600])
    assert np.isnan(result.values[1])
    assert has_note(result, "nondifferentiable_features", "x1")


@for_both_methods
def test_nondifferentiable_feature_does_not_affect_other_intervals(method):
    frame = pd.DataFrame(SKEWED_X, columns=["a", "b", "c"]).assign(label=["u", "v"] * 300)
    result = method(lambda X: 9 * X.a + 3 * X.b + X.c + (X.label == "u"), frame)
    for values in (result.values, result.low, result.high, result.standard_errors):
        assert np.isnan(values).tolist() == [False, False, False, True]
    assert result.rank_low[:3].tolist() == [1, 2, 3]
    assert (result.rank_high[:3] <= [2, 3, 4]).all()


@for_both_methods
@pytest.mark.parametrize("feature_groups", [None, {"pair": [0, 1]}])
def test_integer_sample_weight_equals_repeated_rows(method, feature_groups):
    counts = np.where(SKEWED_X[:, 0] > 1, 3, np.arange(len(SKEWED_X)) % 2)
    options = {"feature_groups": feature_groups} | (
        {"n_steps": 16} if method is wi.integrated_gradients else {}
    )
    weighted = method(TANH_MODEL, SKEWED_X, sample_weight=counts, **options)
    repeated = method(TANH_MODEL, SKEWED_X.repeat(counts, axis=0), **options)
    assert_same_importance(weighted, repeated, 1e-10)
    if method is wi.sensitivity:
        np.testing.assert_allclose(weighted.direction, repeated.direction)


def test_sensitivity_segments_use_overall_standard_deviations():
    is_large = SKEWED_X[:, 0] > 1
    result = wi.sensitivity(lambda X: X[:, 0] ** 2 / 2, SKEWED_X, by=np.where(is_large, "a", "b"))
    for label, mask in (("a", is_large), ("b", ~is_large)):
        expected = np.sqrt(np.mean(SKEWED_X[mask, 0] ** 2)) * SKEWED_X[:, 0].std()
        assert result.segments[label].values[0] == pytest.approx(expected, rel=1e-5)
        assert result.segments[label].rows == mask.sum()


def test_integrated_gradients_segments_use_overall_baseline():
    is_large = SKEWED_X[:, 0] > 1
    result = wi.integrated_gradients(LINEAR_MODEL, SKEWED_X, by=np.where(is_large, "a", "b"))
    attributions = np.abs(COEFFICIENTS * (SKEWED_X - SKEWED_X.mean(axis=0)))
    np.testing.assert_allclose(result.segments["a"].values, attributions[is_large].mean(axis=0))
    np.testing.assert_allclose(result.segments["b"].values, attributions[~is_large].mean(axis=0))


@for_both_methods
def test_single_row_segment_has_values_but_no_intervals(method):
    result = method(TANH_MODEL, SKEWED_X, by=np.where(np.arange(600) == 0, "rare", "common"))
    assert np.isfinite(result.segments["rare"].values).all()
    assert np.isnan(result.segments["rare"].low).all()


def predict_with_interaction(X):
    return X[:, 0] * X[:, 1] + X[:, 2] ** 2


@for_both_methods
@pytest.mark.parametrize("model", [LINEAR_MODEL, predict_with_interaction])
def test_standard_errors_match_leave_one_out_jackknife(method, model):
    """The jackknife recomputes the scales and the baseline, so it includes their errors."""
    X = SKEWED_X[:100]
    replicates = [method(model, np.delete(X, row, axis=0)).values for row in range(len(X))]
    expected = np.sqrt(len(X) - 1) * np.std(replicates, axis=0)
    np.testing.assert_allclose(method(model, X).standard_errors, expected, rtol=0.15)


@for_both_methods
@pytest.mark.parametrize("option", ["groups", "time"])
def test_dependent_rows_widen_intervals(method, option):
    X, labels = SKEWED_X[:40].repeat(15, axis=0), np.arange(600) // 15
    distinct, dependent = method(TANH_MODEL, X[::15]), method(TANH_MODEL, X, **{option: labels})
    assert_same_importance(dependent, method(TANH_MODEL, X), 1e-10)
    independent_errors = distinct.standard_errors / np.sqrt(15)
    assert (dependent.standard_errors > 2 * independent_errors).all()


@for_both_methods
def test_missing_values_give_finite_intervals(method):
    X = np.where(sample_normal(600, 3) > 1, np.nan, SKEWED_X)
    result = method(lambda rows: np.nansum(rows * COEFFICIENTS, axis=1), X)
    assert ((result.low < result.values) & (result.values < result.high)).all()


@for_both_methods
def test_dask_input_matches_array(method):
    dask_array = import_framework("dask.array")
    X = CORRELATED_X[:5000]
    weights = 1.0 + (X[:, 0] > 0)
    actual = method(TANH_MODEL, dask_array.from_array(X, (2500, 3)), sample_weight=weights)
    expected = method(TANH_MODEL, X, sample_weight=weights)
    assert_same_importance(actual, expected, 1e-9)
    np.testing.assert_allclose(actual.standard_errors, expected.standard_errors, rtol=0.3)


@pytest.mark.parametrize("sample_row_count", [3000, 1000])
def test_dask_standard_errors_include_covariance_with_scales(monkeypatch, sample_row_count):
    """For f = x**2 / 2, the scale and the root-mean-square gradient have the same influence."""
    dask_array = import_framework("dask.array")
    column_count, row_count = 12, 3000
    monkeypatch.setattr(
        model_gradients, "_SCALE_SAMPLE_ELEMENT_COUNT", sample_row_count * column_count
    )
    X = dask_array.from_array(sample_normal(row_count, column_count), (1000, column_count))
    segments = dask_array.from_array(np.arange(row_count) % 2, 1000)
    result = wi.sensitivity(lambda rows: (rows**2).sum(axis=1) / 2, X, by=segments)
    for estimate in (result, *result.segments.values()):
        variance = (1 / estimate.rows + 1 / sample_row_count + 2 / row_count) / 2
        assert estimate.standard_errors.mean() == pytest.approx(np.sqrt(variance), rel=0.08)
