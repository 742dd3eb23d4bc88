import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import import_framework, raises_code

from weighin.data.conversion import infer_array_dtype, is_text_column, to_numpy, to_row_vector


@pytest.mark.parametrize(
    "values",
    [
        np.ma.array([[1, 2], [3, 4]], mask=[[False, True], [False, False]]),
        pd.DataFrame({"a": [1, 3], "b": pd.array([None, 4], "Int64")}, index=[9, 2]),
        sparse.csr_array([[1, np.nan], [3, 4]]),
    ],
)
def test_to_numpy_represents_missing_values_as_nan(values):
    np.testing.assert_array_equal(to_numpy(values), np.array([[1, np.nan], [3, 4]]), strict=True)


def test_to_numpy_widens_bfloat16_tensors():
    torch = import_framework("torch")
    tensor = torch.tensor([1.5, 2], dtype=torch.bfloat16, requires_grad=True)
    np.testing.assert_array_equal(to_numpy(tensor), np.float32([1.5, 2]), strict=True)


def test_to_numpy_rejects_ragged_lists():
    with raises_code("array_conversion_failed", "list"):
        to_numpy([[1], [2, 3]])


def test_to_row_vector_flattens_a_column_and_checks_its_length():
    assert to_row_vector("groups", [[1], [2]], 2).tolist() == [1, 2]
    with raises_code("row_count_mismatch", "groups", "(3,)"):
        to_row_vector("groups", [1, 2, 3], 2)


def test_infer_array_dtype_converts_only_numeric_object_arrays():
    assert infer_array_dtype(np.array([[1, 2.5]], object)).dtype == np.float64
    assert infer_array_dtype(np.array([[1, "a"]], object)).dtype == object


def test_dates_and_booleans_are_not_text():
    frame = pd.DataFrame({"date": pd.to_datetime(["2020"]), "flag": True, "label": "a"})
    assert [is_text_column(column) for _, column in frame.items()] == [False, False, True]
