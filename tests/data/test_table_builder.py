import numpy as np
import pandas as pd
import pytest
from support import raises_code

from weighin.data.table_builder import to_table


def test_multiple_inputs_round_trip_with_their_shapes_and_dtypes():
    inputs = {
        "sequence": np.arange(12, dtype=np.float32).reshape(2, 3, 2),
        "identifier": np.array([2**60 + 1, 3]),  # not representable in float64
        "mask": np.array([[True], [False]]),
    }
    table = to_table(inputs)
    assert table.input_slices == [slice(0, 6), slice(6, 7), slice(7, 8)]
    for key, restored in table.to_model_input().items():
        np.testing.assert_array_equal(restored, inputs[key], strict=True)


def test_a_frame_among_multiple_inputs_keeps_its_names_and_dtypes():
    frame = pd.DataFrame({"count": [1, 2], "price": [0.5, 1.5]})
    restored, _ = to_table([frame, np.zeros((2, 1))]).to_model_input()
    pd.testing.assert_frame_equal(restored, frame)


def test_a_list_of_rows_is_a_single_input():
    assert to_table([np.zeros(3), np.ones(3)]).to_model_input().shape == (2, 3)


@pytest.mark.parametrize(
    ("X", "code"),
    [
        (np.zeros(3), "invalid_input_shape"),
        (np.zeros((2, 2, 2, 2)), "invalid_input_shape"),
        ([np.zeros((2, 1)), np.zeros((3, 1))], "incompatible_input_shapes"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "duplicate_column_names"),
    ],
)
def test_invalid_input_raises(X, code):
    with raises_code(code):
        to_table(X)
