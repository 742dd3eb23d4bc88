"""Every entry point checks its rows for duplicates, serial dependence and target leakage."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter
from sklearn.datasets import load_iris, load_wine
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import scale
from support import add_noise, has_note, make_linear_network, raises_code, sample_normal

import weighin as wi

MODEL = make_linear_network(2, -1, 0)
X = sample_normal(200, 3)
Y = add_noise(X @ [2, -1, 0], scale=1)
SERIES = lfilter([1], [1, -0.9], sample_normal(600, 3), axis=0)
SERIES_Y = add_noise(SERIES @ [2, -1, 0], scale=1)
ENTRY_POINTS = {
    "permutation": lambda X, y, **options: wi.permutation(Ridge().fit(X, y), X, y, **options),
    "explain": lambda X, y, **options: wi.explain(
        Ridge().fit(X, y), X, y, methods="permutation", **options
    ),
    "drop_column": lambda X, y, **options: wi.drop_column(Ridge(), X, y, **options),
    "Selector": lambda X, y, **options: wi.Selector(Ridge()).fit(X, y, **options).importance_,
}


def has_dependence_note(result):
    return has_note(result, "time_series") or has_note(result, "duplicate_rows")


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_every_entry_point_checks_the_rows(name):
    run = ENTRY_POINTS[name]
    copies = np.repeat(X, 3, axis=0), np.repeat(Y, 3)
    assert has_note(run(np.column_stack([X, 1.07 * Y]), Y), "target_leakage", "x3")
    assert has_note(run(*copies), "duplicate_rows", "400")
    assert has_note(run(SERIES, SERIES_Y), "time_series")
    assert not has_dependence_note(run(*copies, groups=False, time=False))
    assert not has_dependence_note(run(SERIES, SERIES_Y, time=False))
    result = run(X, Y)
    assert not has_dependence_note(result)
    assert not any("leakage" in note.code for note in result.notes)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, scipy.sparse.csr_array])
def test_copies_of_rows_do_not_narrow_the_intervals(convert):
    rows = np.random.default_rng(0).permutation(800) % 200
    model = Ridge().fit(X, Y)
    expected = wi.permutation(model, X, Y).standard_errors
    actual = wi.permutation(model, convert(X[rows]), Y[rows]).standard_errors
    np.testing.assert_allclose(actual[:2], expected[:2], rtol=0.2)


def test_detected_time_series_has_the_intervals_of_declared_time():
    for method, arguments in ((wi.permutation, [SERIES_Y]), (wi.sobol, [])):
        expected = method([MODEL, MODEL], SERIES, *arguments, time=np.arange(600))
        actual = method([MODEL, MODEL], SERIES, *arguments)
        np.testing.assert_array_equal(actual.standard_errors, expected.standard_errors)
        np.testing.assert_array_equal(actual.by_model, expected.by_model)


def test_method_without_intervals_has_no_dependence_note():
    assert not has_dependence_note(wi.shapley(MODEL, SERIES))


@pytest.mark.parametrize("autocorrelation", [0, 0.9])
def test_compare_rarely_finds_drift_between_overlapping_windows(autocorrelation):
    rng = np.random.default_rng(0)

    def predict(windows):
        return windows.mean(axis=1) @ [1.0, 0.5]

    def measure_importance():
        series = lfilter([1], [1, -autocorrelation], rng.normal(size=(700, 2)), axis=0)[100:]
        windows = sliding_window_view(series, 12, axis=0).transpose(0, 2, 1)
        y = predict(windows) + rng.normal(scale=0.1, size=len(windows))
        return wi.permutation(predict, windows, y, n_repeats=5)

    differences = [wi.compare(measure_importance(), measure_importance()) for _ in range(20)]
    assert sum(difference.matters.any() for difference in differences) <= 3


@pytest.mark.parametrize("row_count", [589, 300])
@pytest.mark.parametrize("feature_axis", [1, 2])
def test_shuffled_windows_have_the_intervals_of_declared_time(feature_axis, row_count):
    times = np.random.default_rng(0).permutation(589)[:row_count]
    windows = np.moveaxis(sliding_window_view(SERIES, 12, axis=0), 1, feature_axis)[times]

    def predict(X):
        return X.mean(axis=3 - feature_axis) @ [2, -1, 0]

    y, options = add_noise(predict(windows)), {"feature_axis": feature_axis}
    expected = wi.permutation(predict, windows, y, time=times, **options)
    actual = wi.permutation(predict, windows, y, **options)
    np.testing.assert_allclose(actual.standard_errors, expected.standard_errors, rtol=0.25)
    independent = sample_normal(row_count, 36).reshape(windows.shape)
    assert not has_dependence_note(wi.permutation(predict, independent, y, **options))


@pytest.mark.parametrize("key", [X[:, 0], Y, Y > 0], ids=["feature", "target", "sign"])
def test_sorted_rows_are_not_a_time_series(key):
    order = np.argsort(key, kind="stable")
    y = 1.0 * key if key.dtype == bool else Y
    correlated = X + X[:, :1] * [0, 1, 1]
    assert not has_dependence_note(wi.permutation(MODEL, correlated[order], y[order]))


@pytest.mark.parametrize("load_dataset", [load_iris, load_wine])
def test_dataset_that_is_sorted_by_class_has_independent_rows(load_dataset):
    features, y = load_dataset(return_X_y=True)
    features = scale(features)
    model = LogisticRegression().fit(features, y)
    assert not has_dependence_note(wi.permutation(model, features, y))


def test_factorial_design_and_discrete_rows_are_independent():
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 10)] * 3), axis=-1).reshape(-1, 3)
    discrete = np.random.default_rng(0).integers(3, size=(500, 3)).astype(float)
    assert not has_dependence_note(wi.sobol(MODEL, grid))
    assert not has_dependence_note(wi.permutation(MODEL, discrete, discrete @ [2, -1, 0]))


@pytest.mark.parametrize("cv", [5, KFold(5), KFold(5, shuffle=True, random_state=0)])
def test_copies_of_rows_stay_in_one_fold(cv):
    copies, y = np.tile(X[:, :2], (4, 1)), np.tile(sample_normal(200, 1, seed=1)[:, 0], 4)
    result = wi.drop_column(KNeighborsRegressor(1), copies, y, cv=cv)
    assert result.baseline > 1  # a model that had seen a copy would have no error


def test_splitter_that_splits_declared_groups_is_rejected():
    options = {"groups": np.arange(200) // 4}
    cv = KFold(5, shuffle=True, random_state=0)
    with raises_code("cv_splits_groups"):
        wi.drop_column(Ridge(), X, Y, cv=cv, **options)
    with raises_code("cv_splits_groups"):
        wi.Selector(Ridge(), cv=cv).fit(X, Y, **options)


def test_time_series_allows_more_folds_than_the_default_block_count():
    assert wi.drop_column(Ridge(), SERIES, SERIES_Y, cv=25).by_model.shape == (3, 25)


@pytest.mark.parametrize(
    "create_leak",
    [
        lambda y: y + sample_normal(3000, 1)[:, 0] / 100,
        lambda y: np.where(y, "fraud", "legal"),
        lambda y: np.where(y, np.arange(3000.0), np.nan),
    ],
)
def test_leak_of_a_rare_class_is_reported(create_leak):
    amounts = sample_normal(3000, 1, seed=1)[:, 0]
    y = np.random.default_rng(2).random(3000) < 0.02
    frame = pd.DataFrame({"amount": amounts, "refund": create_leak(y)})
    result = wi.permutation(lambda X: 1 / (50 + np.exp(X["amount"])), frame, y)
    (warning,) = [note for note in result.notes if note.code.startswith("target_leakage")]
    assert "refund" in warning
