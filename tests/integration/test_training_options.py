"""`study`, `drop_column` and `Selector` share one training procedure and its options."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from support import add_noise, has_note, make_linear_network, raises_code, sample_normal

import weighin as wi

X = pd.DataFrame(sample_normal(900, 3), columns=list("abc"))


def test_drop_column_explains_the_selected_output():
    y = np.column_stack([3 * X.a, X.b])
    for output, expected in enumerate([[9 * X.a.var(), 0, 0], [0, X.b.var(), 0]]):
        result = wi.drop_column(LinearRegression(), X, y, output=output)
        np.testing.assert_allclose(result.values, expected, rtol=0.02, atol=1e-9)


def test_study_passes_its_output_to_drop_column():
    table = X.assign(y=np.where(X.a > 0.5, "first", np.where(X.b > 0, "second", "third")))
    options = {"estimator": LogisticRegression(), "methods": "permutation,drop_column"}
    first, second = (wi.study(table, "y", output=name, **options) for name in ("first", "second"))
    assert first["drop_column"].baseline == pytest.approx(first["permutation"].baseline, rel=0.01)
    assert first["drop_column"].ranking[0] == "a"
    assert second["drop_column"].ranking[0] == "b"


@pytest.mark.parametrize("estimator", [None, LinearRegression()])
def test_sample_weight_applies_to_training_and_scoring(estimator):
    high_weight_mask = np.arange(900) % 2 == 0
    y = np.where(high_weight_mask, 2 * X.a, 2 * X.b)
    y[:10] = np.nan
    table = X.assign(y=y, weight=np.where(high_weight_mask, 1, 1e-4))
    report = wi.study(table, "y", sample_weight="weight", estimator=estimator)
    np.testing.assert_allclose(report["permutation"].values, [8, 0, 0, 0], rtol=0.2, atol=0.05)
    assert report.settings["quality"]["linear"] > 0.99
    report_from_array = wi.study(
        table, "y", drop=["weight"], sample_weight=table.weight, estimator=estimator
    )
    assert report_from_array["permutation"] == report["permutation"]


def test_estimator_without_sample_weight_support_raises():
    with raises_code("estimator_fit_failed", "sample_weight"):
        wi.drop_column(KNeighborsRegressor(), X, X.a, sample_weight=np.ones(900))


@pytest.mark.parametrize("method", [wi.permutation, wi.conditional, wi.sage, wi.drop_column])
@pytest.mark.parametrize(
    ("limiting_factor", "expected_count"),
    [("rows", 6), ("groups", 3), ("minority_class", 5)],
)
def test_small_samples_have_no_intervals(method, limiting_factor, expected_count):
    data, y = X, add_noise(X.a.to_numpy())
    options = {"cv": 3} if method is wi.drop_column else {}
    model, estimator = make_linear_network(1, 0, 0), LinearRegression()
    if limiting_factor == "rows":
        data, y = X[:6], y[:6]
    elif limiting_factor == "groups":
        options["groups"] = np.arange(900) % 3
    else:
        y = y > np.sort(y)[-6]
        model, estimator = LogisticRegression().fit(X, y), LogisticRegression()
    result = method(estimator if method is wi.drop_column else model, data, y, **options)
    assert np.isfinite(result.values).all()
    assert np.isnan(result.low).all()
    assert result.matters is None
    assert has_note(result, "no_intervals", expected_count)


@pytest.mark.parametrize(
    ("target_name", "options", "expected_score"),
    [
        ("rating", {}, "squared error"),
        ("rating", {"task": "classification"}, "log loss"),
        ("rating", {"scoring": "accuracy"}, "accuracy"),
        ("class", {}, "log loss"),
    ],
)
def test_all_entry_points_infer_the_same_task(target_name, options, expected_score):
    y = pd.Series(1 + np.digitize(X.a[:150], [-1, -0.3, 0.3, 1]), name=target_name)
    data, options = X[:150][["a"]], {"cv": 2, **options}
    assert wi.study(data.join(y), target_name, **options)["permutation"].score == expected_score
    assert wi.Selector(**options).fit(data, y).importance_.score == expected_score
    assert wi.drop_column(None, data, y, **options).score == expected_score
