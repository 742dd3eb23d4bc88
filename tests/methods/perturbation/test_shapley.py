import re
import tracemalloc
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import (
    has_note,
    import_framework,
    make_linear_network,
    make_random_network,
    raises_code,
    sample_normal,
    wrap_as_black_box,
)

import weighin as wi


def compute_shapley_by_definition(predict, row, background):
    values, orders = 0, list(permutations(background.columns))
    for order in orders:
        mixed, contributions = background.copy(), {}
        for name in order:
            previous_mean = predict(mixed).mean(axis=0)
            mixed[name] = row[name]
            contributions[name] = predict(mixed).mean(axis=0) - previous_mean
        values = values + np.array([contributions[name] for name in background])
    return values / len(orders)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_pipeline_values_are_exact_in_raw_features_and_probabilities():
    X = pd.DataFrame(sample_normal(300, 2) * [1, 50], columns=["a", "b"])
    X["color"] = np.resize(["red", "green", "blue"], 300)
    y = np.digitize(X.a * X.b / 50 + (X.color == "red"), [0, 1])
    encoder = make_column_transformer((OneHotEncoder(), ["color"]), remainder=StandardScaler())
    model = make_pipeline(encoder, MLPClassifier(max_iter=60, random_state=0)).fit(X, y)
    result = wi.shapley(model, X.iloc[7], background=X[20:50])
    expected = compute_shapley_by_definition(model.predict_proba, X.iloc[7], X[20:50])
    assert np.allclose(result.values[0], expected)
    assert np.allclose(result.predictions, model.predict_proba(X[7:8]))
    assert not result.standard_errors.any()
    assert result.cell(0, 2) == "green"
    assert wi.shapley(model, X.iloc[[7], ::-1], background=X[20:50]) == result


@pytest.mark.parametrize("wrap", [lambda network: network, wrap_as_black_box])
def test_sampled_values_are_additive_with_calibrated_standard_errors(wrap):
    network, X = make_random_network([9, 20, 10, 1]), sample_normal(140, 9)
    exact = wi.shapley(network, X[:40], background=X[40:], tolerance=0)
    result = wi.shapley(wrap(network), X[:40], background=X[40:], tolerance=0.05)
    assert not exact.standard_errors.any()
    assert np.allclose(result.base + result.values.sum(axis=1), network.predict(X[:40])[:, 0])
    assert np.allclose(result.base, network.predict(X[40:]).mean())
    assert 0.85 < ((result.values - exact.values) / result.standard_errors).std() < 1.15


def test_sampling_continues_until_tolerance_is_reached():
    network, X = make_random_network([14, 20, 10, 1]), sample_normal(20, 14)
    result = wi.shapley(network, X, tolerance=0.01)
    assert 0.005 < np.sqrt((result.standard_errors**2).sum() / (result.values**2).sum()) <= 0.01
    assert result == wi.shapley(network, X, tolerance=0.01, n_jobs=1)


@pytest.mark.parametrize("row_count", [50, 2500])
def test_linear_model_values_match_closed_form_in_row_order(row_count):
    coefficients, X = np.arange(12.0), sample_normal(row_count, 12)
    result = wi.shapley(make_linear_network(*coefficients), X, background=X[:50])
    np.testing.assert_allclose(result.values, coefficients * (X - X[:50].mean(axis=0)), atol=1e-5)
    assert not result.values[:, 0].any()
    assert np.allclose(result.importance().values, np.abs(result.values).mean(axis=0))


def test_default_background_follows_sample_weights():
    X = np.array([[0.0], [1.0], [10.0]])
    result = wi.shapley(make_linear_network(1), X, sample_weight=[1, 3, 0])
    assert np.allclose(result.base, 0.75)
    assert result.importance().values == pytest.approx((0.75 + 3 * 0.25) / 4)


def test_row_options_refer_to_explained_rows_if_background_is_given():
    X, labels = np.array([[1.0], [3.0], [-8.0]]), pd.Series(["a", "a", "b"], name="site")
    result = wi.shapley(
        make_linear_network(1), X, background=np.zeros((5, 1)), sample_weight=[3, 1, 4], by=labels
    ).importance()
    assert result.values == pytest.approx((3 + 3 + 32) / 8)
    assert result.by == "site"
    assert {label: part.values[0] for label, part in result.segments.items()} == {"a": 1.5, "b": 8}


def test_values_of_padded_sequences_are_additive():
    def predict(X):
        return np.tanh(X.sum(axis=2)).sum(axis=1)

    X = sample_normal(30, 40).reshape(30, 5, 8)
    X[::2, 3:] = 0
    result = wi.shapley(predict, X, padding=0)
    assert np.allclose(result.base + result.values.sum(axis=1), predict(X))


def test_memory_does_not_scale_with_rows_times_background():
    network, X = make_random_network([8, 8, 1]), sample_normal(1000, 8)
    wi.shapley(network, X[:5])
    tracemalloc.start()
    wi.shapley(network, X, background=X, tolerance=1)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1000 * 1000 * 8


@pytest.mark.parametrize(
    ("X", "background", "code"),
    [
        (sample_normal(1, 2), None, "missing_background"),
        (sample_normal(3, 3), sample_normal(9, 2), "background_shape_mismatch"),
    ],
)
def test_invalid_rows_raise(X, background, code):
    with raises_code(code):
        wi.shapley(make_linear_network(1, 2), X, background=background)


def test_result_converts_to_shap_explanation():
    shap = import_framework("shap")
    result = wi.shapley(make_linear_network(1, 2, 3), sample_normal(30, 3))
    explanation = result.to_shap()
    assert np.array_equal(explanation.values, result.values)
    assert shap.plots.waterfall(explanation[0], show=False).get_yticklabels()
    assert shap.plots.beeswarm(explanation, show=False).get_yticklabels()


def test_command_selects_row_by_its_index_in_the_file(run_command, tmp_path):
    table = pd.DataFrame(sample_normal(200, 2), columns=["a", "b"]).assign(y=lambda t: 3 * t.a)
    table.loc[2, "y"], table.loc[5, "a"] = np.nan, 2.0
    table.to_csv(tmp_path / "table.csv", index=False)
    arguments = tmp_path / "table.csv", "--target", "y", "--row"
    assert run_command(*arguments, 5, "--out", tmp_path / "result.json")[0] == 0
    result = wi.load(tmp_path / "result.json")
    assert result.rows == (5,)
    assert result.data[0, 0] == 2
    assert result.values[0, 0] == pytest.approx(6, abs=1)
    assert run_command(*arguments, 2)[0] == 2  # row 2 has no target


@pytest.mark.parametrize("row_count", [1, 300])
@pytest.mark.parametrize("option", ["tolerance", "budget", "timeout"])
def test_coarse_values_are_cheap_additive_and_calibrated(option, row_count):
    network, X = make_random_network([7, 12, 2]), sample_normal(400, 7)
    options = {option: {"tolerance": 0.5, "budget": 1500 + 500 * row_count, "timeout": 0}[option]}
    explain_rows = partial(wi.shapley, network, X[:row_count], background=X[300:])
    exact = explain_rows(tolerance=0)
    results = [explain_rows(random_state=seed, **options) for seed in range(1 + 30 // row_count)]
    assert results[0].n_predictions < exact.n_predictions / 5
    assert np.allclose(results[0].base + results[0].values.sum(axis=1), exact.predictions)
    z_scores = [(result.values - exact.values) / result.standard_errors for result in results]
    assert np.mean(np.abs(z_scores) < 1.96) > 0.9
    assert 0.85 < np.std(z_scores) < 1.25


def test_coarse_values_of_an_unused_feature_are_zero():
    result = wi.shapley(make_linear_network(*range(8)), sample_normal(200, 8), tolerance=0.5)
    assert result.standard_errors[:, 1:].all()
    assert not result.values[:, 0].any()


def test_top_k_stops_when_the_greatest_mean_absolute_values_are_decided():
    model, X = make_linear_network(-4, 3, *[1] * 8), sample_normal(200, 10)
    result = wi.shapley(model, X, top_k=2)
    assert set(result.importance().ranking[:2]) == {"x0", "x1"}
    assert result.n_predictions < wi.shapley(model, X).n_predictions / 10
    assert not has_note(result, "budget_exhausted")


def test_default_background_has_nearly_the_mean_prediction():
    X = sample_normal(1000, 2)
    bases = [wi.shapley(make_linear_network(1, 1), X, random_state=seed).base for seed in range(5)]
    np.testing.assert_allclose(bases, X.sum(axis=1).mean(), atol=0.05)  # random rows: 0.14 rms


def test_report_explains_fewer_rows_if_the_budget_requires_it():
    X = sample_normal(2000, 8)
    report = wi.explain(make_linear_network(*range(8)), X, methods=["shapley"], budget=20_000)
    rows = list(report.attributions.rows)
    assert 100 < len(rows) < 200
    assert np.allclose(report.attributions.predictions, X[rows] @ np.arange(8), atol=1e-4)
    assert has_note(report.attributions, "budget_exhausted")


@pytest.mark.parametrize("budget", [1, 2000])
def test_stated_minimum_budget_covers_every_row(budget):
    model, X = make_linear_network(*range(8)), sample_normal(1000, 8)
    with pytest.raises(wi.WeighinError) as caught:
        wi.shapley(model, X, budget=budget)
    min_budget = int(re.search(r"at least ([\d,]+)", str(caught.value))[1].replace(",", ""))
    assert len(wi.shapley(model, X, budget=min_budget).rows) == len(X)
