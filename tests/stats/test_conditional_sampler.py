from itertools import product

import numpy as np
import pandas as pd
import pytest
from support import add_noise, sample_normal

from weighin.data.features import create_column_features
from weighin.data.sampling_units import draw_derangements
from weighin.data.table_builder import to_table
from weighin.stats.conditional_sampler import ConditionalSampler, _estimate_local_stds
from weighin.stats.conditional_variables import flag_orthogonal_factors

SOURCE = sample_normal(1000, 1)[:, 0]


def fit_and_sample(column, weights=None):
    """Model `column` given `SOURCE`, and return the model with its sampled values."""
    table = to_table(pd.DataFrame({"source": SOURCE, "column": column}))
    model = ConditionalSampler(table, create_column_features(None, 2), weights).fit_feature(1)
    rng = np.random.default_rng(0)
    return model, column[model.sample_donors(draw_derangements(1000, 4, rng), rng)]


@pytest.mark.parametrize("conditional_mean", [SOURCE, SOURCE**2])
def test_numeric_samples_follow_the_conditional_distribution(conditional_mean):
    model, samples = fit_and_sample(add_noise(conditional_mean, scale=0.3))
    assert model.is_strongly_dependent
    assert model.strongest_predictor == 0
    assert (samples - conditional_mean[:, None]).std() == pytest.approx(0.3, rel=0.15)


def test_categorical_samples_follow_the_conditional_distribution():
    labels = np.where(SOURCE > 0, "high", "low")
    model, samples = fit_and_sample(labels)
    assert model.is_strongly_dependent
    assert (samples == labels[:, None]).mean() > 0.95


def test_samples_preserve_the_missing_value_rate():
    _, samples = fit_and_sample(np.where(np.arange(1000) % 10, add_noise(SOURCE), np.nan))
    assert np.isnan(samples).mean() == pytest.approx(0.1)


def test_factorial_design_columns_are_orthogonal_factors():
    design = np.array(list(product([-1, 0, 1], repeat=2)) * 2)
    table = to_table(np.c_[design, np.arange(18)])
    flags = flag_orthogonal_factors(table, create_column_features(None, 3))
    assert flags.tolist() == [True, True, False]


def test_batch_whose_weights_are_all_zero_is_fitted_without_weights():
    column = add_noise(SOURCE)
    np.testing.assert_array_equal(
        fit_and_sample(column, np.zeros(1000))[1], fit_and_sample(column)[1]
    )


@pytest.mark.parametrize("row_mask", [np.arange(1000) % 4 == 0, np.abs(SOURCE) < 0.5])
def test_zero_weight_rows_do_not_affect_the_local_residual_stds(row_mask):
    residuals, row_count = sample_normal(1000, 1, seed=1), row_mask.sum()
    actual = _estimate_local_stds(SOURCE, residuals, row_mask.astype(float), row_count)
    expected = _estimate_local_stds(SOURCE[row_mask], residuals[row_mask], None, row_count)
    np.testing.assert_allclose(actual[row_mask], expected)
    assert set(actual.ravel()) == set(actual[row_mask].ravel())
