import numpy as np
import pandas as pd
import pytest
from support import raises_code

from weighin.data.columns import find_column_indices, reorder_columns

EXPECTED = pd.DataFrame({"a": [1.0], "b": [2.0]})


@pytest.mark.parametrize(
    "X", [EXPECTED, EXPECTED[["b", "a"]], EXPECTED.to_numpy(), pd.DataFrame(EXPECTED.to_numpy())]
)
def test_reorder_columns_aligns_by_name_or_else_by_position(X):
    pd.testing.assert_frame_equal(reorder_columns(("a", "b"), X), EXPECTED)


def test_reorder_columns_rejects_other_columns():
    with raises_code("column_mismatch", "extra"):
        reorder_columns(("a", "b"), EXPECTED.rename(columns={"b": "extra"}))
    with raises_code("column_count_mismatch", 2, 3):
        reorder_columns(("a", "b"), np.zeros((1, 3)))


def test_find_column_indices_requires_the_same_names():
    assert find_column_indices(["b", 1], ["1", "b"]) == [1, 0]
    assert find_column_indices(["b"], ["a", "b"]) is None
