"""Every method applies each per-row option that the registry lists for it, and rejects the rest."""

import inspect

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from support import add_noise, import_framework, raises_code, sample_normal

import weighin as wi
from weighin.core.method_registry import METHODS, Requirement
from weighin.preparation.options import ROW_OPTIONS

ROW_COUNT = 6000
X = pd.DataFrame(sample_normal(ROW_COUNT, 3), columns=["a", "b", "c"])
# softplus(a + b) + softplus(-a - b) - ... approximates the product a * b; c is additive.
NETWORK = wi.Network.from_weights(
    [
        [[1, -1, 1, -1, 0], [1, -1, -1, 1, 0], [0, 0, 0, 0, 1]],
        [1, 1, -1, -1, 1],
    ],
    activation="softplus",
)
Y = add_noise(NETWORK.predict(X)[:, 0], scale=0.1)
IS_EXTREME = (X.b.abs() > 1).to_numpy()
WEIGHTS = np.where(IS_EXTREME, 6, 1)
PRECISE_ARGUMENTS = {"sage": {"tolerance": 0.015}, "effects": {"kind": "partial_dependence"}}


def list_methods(option):
    return [name for name, spec in METHODS.items() if option in spec.row_options]


def call_method(method, X, y, **options):
    options = PRECISE_ARGUMENTS.get(method, {}) | options
    requirement = METHODS[method].requirement
    if requirement == Requirement.TRAINING:
        return wi.drop_column(
            make_pipeline(PolynomialFeatures(), LinearRegression()), X, y, **options
        )
    arguments = (X, y) if requirement == Requirement.TARGETS else (X,)
    result = getattr(wi, method)(NETWORK, *arguments, **options)
    return result.importance() if method == "shapley" else result


def get_values(result):
    """Return a result's estimates. For effects, these are the mean predictions along c."""
    return result["c"].values[:, 0] if isinstance(result, wi.Effects) else result.values


def get_interval_width(result):
    intervals = result["c"] if isinstance(result, wi.Effects) else result
    return np.sum(intervals.high - intervals.low)


def compute_relative_difference(actual, expected):
    actual, expected = get_values(actual), get_values(expected)
    return np.abs(actual - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("method", METHODS)
def test_signature_has_exactly_the_registered_row_options(method):
    parameters = inspect.signature(getattr(wi, method)).parameters
    assert set(ROW_OPTIONS) & set(parameters) == set(METHODS[method].row_options)
    for option in set(ROW_OPTIONS) - set(parameters):
        with raises_code("unknown_option", option):
            call_method(method, X, Y, **{option: WEIGHTS})


@pytest.mark.parametrize("method", list_methods("sample_weight"))
def test_sample_weights_equal_repeated_rows(method):
    # The weights shift the mean of a * b and of c, and increase the variances.
    weights = WEIGHTS * np.where((X.a * X.b > 0) & (X.c > -0.5), 3, 1)
    weighted = call_method(method, X, Y, sample_weight=weights)
    rows = np.arange(ROW_COUNT).repeat(weights)
    # Explaining many more rows would not make Shapley's 100 background rows more precise.
    rows = np.random.default_rng(0).permutation(rows)[: ROW_COUNT if method == "shapley" else None]
    repeated = call_method(method, X.iloc[rows], Y[rows])
    tolerance = 0.12 if method == "shapley" else 0.05
    assert compute_relative_difference(weighted, repeated) < tolerance
    assert compute_relative_difference(call_method(method, X, Y), repeated) > 1.5 * tolerance


@pytest.mark.parametrize("option", ["groups", "time"])
@pytest.mark.parametrize("method", list_methods("groups"))
def test_dependent_rows_widen_intervals(method, option):
    source_rows = np.arange(ROW_COUNT) // 50
    duplicated_X, duplicated_y = X.iloc[source_rows], Y[source_rows]
    labels = source_rows if option == "groups" else np.arange(ROW_COUNT)
    dependent = call_method(method, duplicated_X, duplicated_y, **{option: labels})
    independent = call_method(method, duplicated_X, duplicated_y, groups=False, time=False)
    assert get_interval_width(dependent) > 2 * get_interval_width(independent)


@pytest.mark.parametrize("method", list_methods("by"))
def test_segments_have_their_own_values(method):
    if method == "effects":
        segments = call_method(method, X, Y, by=X.a * X.b > 0).segments
        assert (get_values(segments[True]) > get_values(segments[False]) + 0.5).all()
        return
    result = call_method(method, X, Y, by=IS_EXTREME)
    typical, extreme = result.segments[False], result.segments[True]
    assert (typical.rows, extreme.rows) == ((~IS_EXTREME).sum(), IS_EXTREME.sum())
    # The effect of a, and of the pair (a, b), is proportional to b.
    assert extreme.values[0] > 1.3 * typical.values[0]
    assert typical.values[0] < result.values[0] < extreme.values[0]


@pytest.mark.parametrize("dependence_option", ["groups", "time"])
@pytest.mark.parametrize("method", [name for name in METHODS if name != "drop_column"])
def test_dask_input_matches_input_in_memory(method, dependence_option):
    dd = import_framework("dask.dataframe")
    row_values = {
        "sample_weight": WEIGHTS,
        dependence_option: np.arange(ROW_COUNT) // 10,
        "by": IS_EXTREME,
    }
    options = {name: row_values[name] for name in METHODS[method].row_options if name in row_values}
    frame = dd.from_pandas(X.assign(y=Y, **options), npartitions=3)
    result = call_method(method, frame[list(X)], frame.y, **{name: frame[name] for name in options})
    expected = call_method(method, X, Y, **options)
    assert compute_relative_difference(result, expected) < 0.06
    for label, segment in (expected.segments or {}).items():
        assert compute_relative_difference(result.segments[label], segment) < 0.1
    if METHODS[method].has_intervals:
        assert 0.5 < get_interval_width(result) / get_interval_width(expected) < 2


def test_drop_column_rejects_dask_input():
    frame = import_framework("dask.dataframe").from_pandas(X.assign(y=Y), npartitions=3)
    with raises_code("unsupported_dask_input"):
        call_method("drop_column", frame[list(X)], frame.y)


@pytest.mark.parametrize("method", METHODS)
def test_thread_count_does_not_change_result(method):
    assert call_method(method, X, Y, n_jobs=1) == call_method(method, X, Y, n_jobs=3)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "drop_column"])
def test_explain_passes_row_options_to_method(method):
    row_values = {"sample_weight": WEIGHTS, "groups": np.arange(ROW_COUNT) // 10, "by": IS_EXTREME}
    options = {name: row_values[name] for name in METHODS[method].row_options if name in row_values}
    report = wi.explain(NETWORK, X, Y, methods=method, **options)
    result = report[method] if METHODS[method].has_feature_values else getattr(report, method)
    arguments = (X, Y) if METHODS[method].requirement == Requirement.TARGETS else (X,)
    expected = getattr(wi, method)(NETWORK, *arguments, **options)
    expected = expected.importance() if method == "shapley" else expected
    np.testing.assert_allclose(get_values(result), get_values(expected))
    assert list(result.segments or {}) == list(expected.segments or {})
