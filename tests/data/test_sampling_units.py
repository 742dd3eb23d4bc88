import numpy as np
import pytest
from support import raises_code, sample_normal

from weighin.data.sampling_units import (
    MAX_UNIT_COUNT,
    assign_time_blocks,
    choose_time_block_count,
    draw_derangements,
    draw_sampling_units,
    encode_groups,
    validate_sample_weight,
)


def test_each_group_belongs_to_one_sampling_unit():
    groups = np.repeat(np.arange(3000), 2)
    units = draw_sampling_units(len(groups), groups, seed=0)
    np.testing.assert_array_equal(units[::2], units[1::2])
    np.testing.assert_array_equal(np.unique(units), np.arange(MAX_UNIT_COUNT))


def test_derangements_use_every_other_row_once_before_repeating():
    donors = draw_derangements(6, 5, np.random.default_rng(0))
    for row_index, row_donors in enumerate(donors):
        assert sorted([row_index, *row_donors]) == list(range(6))
    assert (np.sort(donors, axis=0) == np.arange(6)[:, None]).all()


def test_time_blocks_are_contiguous_and_keep_ties_together():
    assert assign_time_blocks([9, 1, 5, 5, 2, 8], 6, block_count=2).tolist() == [1, 0, 0, 0, 0, 1]


def test_autocorrelation_reduces_the_time_block_count():
    noise = sample_normal(500, 1)
    assert choose_time_block_count(noise) == 20
    assert choose_time_block_count(noise.cumsum(axis=0)) == 5


@pytest.mark.parametrize(
    ("function", "values", "code"),
    [
        (encode_groups, [1, np.nan, 2], "missing_group_labels"),
        (encode_groups, [1, 1, 1], "single_group"),
        (assign_time_blocks, [1, np.nan, 2], "missing_timestamps"),
        (validate_sample_weight, ["a", "b", "c"], "non_numeric_sample_weight"),
        (validate_sample_weight, [1, 0, 0], "invalid_sample_weight"),
        (validate_sample_weight, [1, 1, np.inf], "invalid_sample_weight"),
        (validate_sample_weight, [1, 1], "row_count_mismatch"),
    ],
)
def test_invalid_row_metadata_raises(function, values, code):
    with raises_code(code):
        function(values, 3)


@pytest.mark.parametrize(("row_count", "repeat_count"), [(2, 3), (7, 6), (100, 20)])
def test_each_derangement_is_a_permutation_without_fixed_points(row_count, repeat_count):
    donors = draw_derangements(row_count, repeat_count, np.random.default_rng(0))
    rows = np.arange(row_count)[:, None]
    assert (donors != rows).all()
    assert (np.sort(donors, axis=0) == rows).all()
