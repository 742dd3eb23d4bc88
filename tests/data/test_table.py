import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import raises_code

from weighin.data.table_builder import to_table

VALUES = np.array([[0, 1, 2], [3, 0, 5], [6, 7, 0], [0, 0, 11]], float)


@pytest.fixture(params=[np.array, np.asfortranarray, pd.DataFrame, sparse.csc_array])
def table(request, monkeypatch):
    monkeypatch.setattr("weighin.data.table_builder.MAX_DENSE_ELEMENT_COUNT", 0)
    table = to_table(request.param(VALUES.copy()))
    assert table.is_sparse == (request.param is sparse.csc_array)
    return table


def test_column_access_is_independent_of_storage(table):
    assert (len(table), table.column_count) == VALUES.shape
    np.testing.assert_array_equal(table.get_column(1), VALUES[:, 1])
    np.testing.assert_array_equal(table.get_columns(np.array([2, 0])), VALUES.T[[2, 0]])


def test_take_densifies_and_subset_preserves_storage(table):
    rows = np.array([2, 0, 2])
    assert not table.take(rows).is_sparse
    assert table.subset(rows).is_sparse == table.is_sparse
    np.testing.assert_array_equal(table.take(rows).to_numeric_array(), VALUES[rows])
    np.testing.assert_array_equal(table.subset(rows).to_numeric_array(), VALUES[rows])


def test_to_dense_copies_only_a_sparse_table(table):
    assert (table.to_dense() is table) != table.is_sparse
    np.testing.assert_array_equal(table.to_dense().values, VALUES)


def test_take_with_donors_replaces_columns_without_mutating_the_table(table):
    mixed = table.take_with_donors(np.array([0, 1]), {2: np.array([3, 2])})
    np.testing.assert_array_equal(mixed.to_numeric_array(), [[0, 1, 11], [3, 0, 0]])
    np.testing.assert_array_equal(table.to_numeric_array(), VALUES)


def test_non_numeric_columns_raise_or_become_nan():
    table = to_table(pd.DataFrame({"age": [1, 2], "city": ["a", "b"]}))
    np.testing.assert_array_equal(table.to_float_matrix(), [[1, np.nan], [2, np.nan]])
    with raises_code("non_numeric_input", "city"):
        table.to_numeric_array()


def test_with_float_values_converts_only_changed_frame_columns():
    frame = pd.DataFrame({"changed": [1, 2], "unchanged": [3, 4], "city": ["a", "b"]})
    table = to_table(frame)
    shifted = table.with_float_values(table.to_float_matrix() + np.array([0.5, 0, 0]))
    pd.testing.assert_frame_equal(shifted.to_model_input(), frame.assign(changed=[1.5, 2.5]))


def test_with_float_values_converts_only_fractional_inputs():
    table = to_table([np.array([[1], [2]]), np.array([[3], [4]])])
    shifted = table.with_float_values(table.to_float_matrix() + np.array([0.5, 0]))
    changed, unchanged = shifted.to_model_input()
    np.testing.assert_array_equal(changed, np.array([[1.5], [2.5]]), strict=True)
    np.testing.assert_array_equal(unchanged, np.array([[3], [4]]), strict=True)
