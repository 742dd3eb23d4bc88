import numpy as np
import pandas as pd
import pytest
from result_fixtures import make_segmented_problem
from sklearn.linear_model import LogisticRegression, Ridge
from support import has_note, import_framework, make_linear_network, sample_normal

import weighin as wi


@pytest.mark.parametrize("method", [wi.permutation, wi.conditional])
def test_segment_values_average_to_overall_values(method):
    model, X, y = make_segmented_problem(4000)
    result = method(model, X, y, by="site")
    assert np.allclose(result.segments[1].values[:2], [8, 0], rtol=0.1)
    assert np.allclose(result.segments[0].values[:2], [0, 2], rtol=0.1)
    assert np.allclose(result.segments[0].values + result.segments[1].values, 2 * result.values)
    assert np.array_equal(result.values, method(model, X, y).values)
    assert result.segments[0].rows == 2000


@pytest.mark.parametrize(
    ("by", "expected_labels"),
    [
        (pd.date_range("2024-01-01", periods=100), ["2024-01", "2024-02", "2024-03", "2024-04"]),
        (np.arange(100.0), ["up to 24", "over 24, up to 49", "over 49, up to 74", "over 74"]),
        (["b", "a", None, "a"] * 25, ["a", "b", "(missing)"]),
        (pd.Series(pd.Categorical(["lo", "hi"] * 50, ["lo", "mid", "hi"])), ["lo", "hi"]),
    ],
)
def test_dates_numbers_and_missing_values_become_labels(by, expected_labels):
    result = wi.sobol(make_linear_network(1, 2), sample_normal(100, 2), by=by)
    assert list(result.segments) == expected_labels
    assert sum(segment.rows for segment in result.segments.values()) == 100


def test_by_accepts_non_feature_column_in_memory_and_on_dask():
    X = pd.DataFrame(sample_normal(6000, 2), columns=["a", "b"])
    model, y = Ridge().fit(X, X.a), X.a
    frame = X.assign(region=np.where(X.a.abs() > 1, "tail", "center"))
    expected = wi.permutation(model, frame, y, by="region")
    dask_frame = import_framework("dask.dataframe").from_pandas(frame.assign(y=y), npartitions=3)
    actual = wi.permutation(model, dask_frame, "y", by="region")
    for label in ("tail", "center"):
        assert np.allclose(
            actual.segments[label].values, expected.segments[label].values, rtol=0.05, atol=1e-4
        )


def test_small_segment_has_no_intervals():
    X = sample_normal(200, 2)
    model = make_linear_network(1, 2)
    result = wi.permutation(model, X, X[:, 0], by=np.arange(200) < 4, scoring="r2")
    assert result.segments[True].matters is None
    assert has_note(result, "no_segment_intervals", 4)


@pytest.mark.parametrize("scoring", ["r2", "rmse", "f1", "average_precision"])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_zero_weight_segment_is_omitted_for_metrics_that_are_not_means(scoring):
    X = sample_normal(120, 2)
    y, is_odd = X[:, 0] + X[:, 1], np.arange(120) % 2 == 1
    if scoring in ("r2", "rmse"):
        model = make_linear_network(1, 1)
    else:
        model, y = LogisticRegression().fit(X, y > 0), y > 0
    options = {"scoring": scoring, "sample_weight": is_odd, "n_repeats": 2}
    result = wi.permutation(model, X, y, by=is_odd, **options)
    assert list(result.segments) == [True]
    assert has_note(result, "empty_segment", False)
    np.testing.assert_allclose(result.segments[True].values, result.values)
