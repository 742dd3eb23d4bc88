from dataclasses import replace

import numpy as np
import pytest
from support import import_framework, make_linear_network, sample_normal

import weighin as wi
from weighin.data.row_batch import RowBatch
from weighin.data.table_builder import to_table
from weighin.evaluation.donors import create_donor_sampler


def create_batch(row_count, **row_arrays):
    rows = np.arange(row_count)
    return replace(RowBatch.from_rows(to_table(rows[:, None]), rows), **row_arrays)


def draw_donors(batch, keys, repeat_count, seed=0):
    sampler = create_donor_sampler(batch, repeat_count, np.random.default_rng(seed))
    return sampler.draw_donors(keys[None])[0]


def test_each_row_receives_evenly_spaced_quantiles():
    keys = sample_normal(1000, 1)[:, 0]
    donors = draw_donors(create_batch(1000), keys, repeat_count=4)
    ranks = np.sort(keys.argsort().argsort()[donors], axis=1)
    is_stratified = (np.abs(ranks + ranks[:, ::-1] - 999) <= 1).all(axis=1)
    assert is_stratified.mean() > 0.98  # the other rows would have been their own donors
    assert (donors != np.arange(1000)[:, None]).all()
    assert all(len(np.unique(repeat)) > 990 for repeat in donors.T)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("groups", [None, np.array([0, 0, 0, 0, 1, 1, 2, 3])])
def test_expected_pair_weights_are_the_products_of_the_row_weights(is_weighted, groups):
    weights = np.array([1.0, 3, 0, 0.5, 2, 1, 4, 0.2]) if is_weighted else None
    batch, keys = create_batch(8, weights=weights, groups=groups), sample_normal(8, 1)[:, 0]
    (pair_weights,) = create_donor_sampler(
        batch, 3, np.random.default_rng(0)
    ).compute_segment_weights()
    totals, trial_count = np.zeros((8, 8)), 3000
    for seed in range(trial_count):
        pairs = np.arange(8).repeat(3), draw_donors(batch, keys, 3, seed).ravel()
        np.add.at(totals, pairs, pair_weights.effective_by_pair / trial_count)
    labels = np.arange(8) if groups is None else groups
    expected = np.outer(batch.effective_weights, batch.effective_weights) * 3 / 7
    expected *= labels[:, None] != labels
    np.testing.assert_allclose(totals, expected, rtol=0.1, atol=0.03)
    assert not totals[expected == 0].any()
    np.testing.assert_allclose(pair_weights.by_donor, expected.sum(axis=0))


@pytest.mark.parametrize("weights", [None, np.linspace(0, 2, 50)])
def test_tensors_get_the_same_donors_as_arrays(weights):
    keys = np.r_[sample_normal(40, 1)[:, 0], np.zeros(8), np.nan, -np.inf]
    batch = create_batch(50, weights=weights, groups=np.arange(50) % 7)
    actual = draw_donors(batch, import_framework("torch").from_numpy(keys), 5)
    np.testing.assert_array_equal(actual, draw_donors(batch, keys, 5))


@pytest.mark.parametrize("feature_groups", [None, {"both": [0, 1]}], ids=["column", "group"])
def test_default_repeats_have_less_error_than_twenty_independent_ones(feature_groups):
    X, noise = np.split(sample_normal(300, 3), [2], axis=1)
    effects = X @ [1.0, 0 if feature_groups is None else -2]
    model, y = make_linear_network(1, 0 if feature_groups is None else -2), effects + noise[:, 0]
    rng = np.random.default_rng(0)
    shuffled_losses = [((y - rng.permutation(effects)) ** 2).mean() for _ in range(200)]
    values = [
        wi.permutation(model, X, y, feature_groups=feature_groups, random_state=seed).values[0]
        for seed in range(30)
    ]
    assert np.var(values) < np.var(shuffled_losses) / 20
