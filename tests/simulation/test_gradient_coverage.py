"""The coverage of the gradient methods' 95% confidence intervals for their population values."""

from functools import cache

import numpy as np
import pytest
from support import make_linear_network, make_random_network

import weighin as wi
from weighin.methods.gradient import model_gradients

pytestmark = pytest.mark.slow

REPLICATE_COUNT = 200
ROW_COUNT = 600
POPULATION_ROW_COUNT = 400_000
GROUP_SIZE = 10


def predict_with_interactions(X):
    return X[:, 0] * X[:, 1] + 0.5 * X[:, 2] ** 2


MODELS = {
    "linear": make_linear_network(2.0, -1.0, 0.5),
    "tanh": make_random_network((3, 8, 1), "tanh", seed=1),
    "softmax": make_random_network((3, 8, 3), "relu", "softmax", seed=2),
    "interactions": predict_with_interactions,
}


def sample_features(distribution, row_count, rng):
    """Sample three features: standard normal, or gamma with unit variance and skewness 1.4."""
    if distribution == "normal":
        return rng.normal(size=(row_count, 3))
    return rng.gamma(2.0, 2**-0.5, size=(row_count, 3))


def sample_design(distribution, design, row_count, rng):
    """Return X and the options of `design`. Every design has the same population distribution."""
    if design == "weights":
        return sample_features(distribution, row_count, rng), {
            "sample_weight": rng.uniform(0.2, 2.0, row_count)
        }
    if design != "groups":
        return sample_features(distribution, row_count, rng), {}
    # Half of the rows in a group are copies of one row.
    groups = np.arange(2 * row_count) // GROUP_SIZE
    X = sample_features(distribution, len(groups), rng)
    is_copy = rng.random(len(groups)) < 0.5
    return np.where(is_copy[:, None], X[groups * GROUP_SIZE], X), {"groups": groups}


def run_method(method, model, X, design, **options):
    if design == "feature_groups":
        options["feature_groups"] = {"pair": [0, 1]}
    if method == "integrated_gradients":
        options["n_steps"] = 8
    return getattr(wi, method)(MODELS[model], X, **options)


@cache
def estimate_population_values(method, model, distribution, design):
    X = sample_features(distribution, POPULATION_ROW_COUNT, np.random.default_rng(10**6))
    return run_method(method, model, X, design).values


@pytest.mark.parametrize("method", ["sensitivity", "integrated_gradients"])
@pytest.mark.parametrize(
    ("model", "distribution", "design"),
    [
        ("linear", "normal", "independent"),
        ("linear", "skewed", "independent"),
        ("linear", "skewed", "groups"),
        ("linear", "skewed", "subsample"),
        ("tanh", "normal", "groups"),
        ("tanh", "skewed", "independent"),
        ("tanh", "skewed", "weights"),
        ("tanh", "skewed", "feature_groups"),
        ("softmax", "skewed", "independent"),
        ("interactions", "skewed", "independent"),
    ],
)
def test_intervals_cover_population_values(method, model, distribution, design, monkeypatch):
    population_design = design if design == "feature_groups" else "independent"
    expected = estimate_population_values(method, model, distribution, population_design)
    row_count = ROW_COUNT
    if design == "subsample":  # the scales and the baseline come from 1,000 of the rows
        monkeypatch.setattr(model_gradients, "_SCALE_SAMPLE_ELEMENT_COUNT", 0)
        row_count = 8000
    is_covered = []
    for seed in range(REPLICATE_COUNT):
        X, options = sample_design(distribution, design, row_count, np.random.default_rng(seed))
        result = run_method(method, model, X, design, random_state=seed, **options)
        is_covered.append((result.low <= expected) & (expected <= result.high))
    assert 0.92 <= np.mean(is_covered) <= 0.985
    assert np.mean(is_covered, axis=0).min() >= 0.9
