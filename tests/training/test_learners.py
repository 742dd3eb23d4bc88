import pickle

import numpy as np
import pandas as pd
import pytest
from support import raises_code, sample_normal

from weighin.core.target_types import TargetType
from weighin.data.row_batch import RowBatch
from weighin.data.table_builder import to_table
from weighin.stats.survival import compute_concordance_index
from weighin.training.config import DEFAULT_CONFIG, LINEAR_CONFIG
from weighin.training.learners import create_learner

X = pd.DataFrame(sample_normal(300, 2), columns=["a", "b"])
SIGNAL = X.a.to_numpy()


def fit_network(y, target_type, config, weights=None):
    learner = pickle.loads(pickle.dumps(create_learner(None, y, target_type, config)))
    rows = np.arange(len(X))
    return learner(RowBatch(to_table(X), rows, rows, y, weights), 0)


@pytest.fixture(params=[DEFAULT_CONFIG, LINEAR_CONFIG], ids=["adamw", "lbfgs"])
def config(request):
    return request.param


def test_regression_restores_the_target_scale_and_ignores_zero_weight_rows(config):
    y, weights = 1e9 + 2 * SIGNAL, np.ones(300)
    y[0], weights[0] = 0, 0
    model = fit_network(y, TargetType.REGRESSION, config, weights)
    assert np.abs(model.predict(X[["b", "a"]]) - y)[1:].mean() < 0.1
    with raises_code("not_a_classifier"):
        model.predict_proba(X)
    with raises_code("column_mismatch"):
        model.predict(X[["a"]])


@pytest.mark.parametrize("thresholds", [[0], [-0.5, 0.5]])
def test_classification_predicts_labels_and_probabilities(config, thresholds):
    y = np.array(["low", "medium", "high"])[np.digitize(SIGNAL, thresholds)]
    model = fit_network(y, TargetType.MULTICLASS, config)
    assert (model.predict(X) == y).mean() > 0.95
    assert model.predict_proba(X).shape == (300, len(thresholds) + 1)
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1, rtol=1e-5)


def test_count_regression_predicts_rates(config):
    rates = np.exp(3 + SIGNAL / 2)
    model = fit_network(np.random.default_rng(1).poisson(rates), TargetType.COUNTS, config)
    assert np.abs(np.log(model.predict(X) / rates)).mean() < 0.1


def test_survival_model_predicts_centered_log_risks(config):
    times = np.random.default_rng(1).exponential(np.exp(-2 * SIGNAL))
    y = np.c_[times, np.arange(300) % 4 > 0]
    log_risks = fit_network(y, TargetType.SURVIVAL, config).predict(X)
    assert log_risks.mean() == pytest.approx(0, abs=1e-4)
    assert compute_concordance_index(y, log_risks) > 0.8
