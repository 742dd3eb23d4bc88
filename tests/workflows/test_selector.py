from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import add_noise, raises_code, sample_normal

import weighin as wi
from weighin.workflows.report_builder import run_method


def test_selector_selects_interacting_features_in_a_pipeline():
    X = pd.DataFrame(sample_normal(500, 5), columns=list("abcde"))
    y = add_noise((X.a * X.c).to_numpy())
    pipeline = make_pipeline(wi.Selector(), LinearRegression()).fit(X, y)
    assert pipeline[0].get_feature_names_out().tolist() == ["a", "c"]
    assert pipeline.predict(X).shape == (500,)


def test_backward_elimination_removes_several_null_features_per_step():
    X = sample_normal(400, 30)
    y = add_noise(2 * X[:, 0] + X[:, 1])
    selector = wi.Selector(LinearRegression(), method="conditional", cv=2).fit(X, y)
    sizes = selector.curve_.index.tolist()
    assert selector.get_support(indices=True).tolist() == [0, 1]
    assert (sizes[0], sizes[-1]) == (30, 1)
    assert sizes[1] < 29


def test_selector_rejects_a_method_without_p_values():
    X = sample_normal(50, 2)
    with raises_code("unknown_method", "sobol"):
        wi.Selector(method="sobol").fit(X, X[:, 0])


@pytest.mark.filterwarnings("ignore:No features were selected")
@parametrize_with_checks([wi.Selector(cv=2), wi.Selector(LinearRegression(), cv=2)])
def test_selector_passes_the_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", ["permutation", "conditional"])
def test_selector_keeps_a_dominant_skewed_feature(method):
    for seed in range(4):
        X = sample_normal(400, 6, seed)
        X[:, 0] = np.exp(2 * X[:, 0])
        y = add_noise(X[:, 0] + 0.3 * X[:, 1], scale=1)
        assert wi.Selector(LinearRegression(), method=method).fit(X, y).get_support()[0]


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_selector_keeps_valuable_features_if_no_test_is_significant(monkeypatch, scoring):
    def run_without_significance(context, method):
        return replace(run_method(context, method), matters=np.zeros(6, bool))

    monkeypatch.setattr("weighin.workflows.selector.run_method", run_without_significance)
    X = sample_normal(400, 6)
    selector = wi.Selector(LinearRegression(), scoring=scoring).fit(X, add_noise(X[:, 2] + X[:, 4]))
    assert selector.get_support(indices=True).tolist() == [2, 4]


def test_selection_of_many_weak_features_scores_about_as_well_as_all():
    X, test_X = sample_normal(300, 40), sample_normal(5000, 40, seed=1)
    y, test_y = add_noise(X.sum(axis=1), scale=4), add_noise(test_X.sum(axis=1), scale=4)
    pipeline = make_pipeline(wi.Selector(LinearRegression()), LinearRegression()).fit(X, y)
    assert pipeline.score(test_X, test_y) > LinearRegression().fit(X, y).score(test_X, test_y) - 0.1
