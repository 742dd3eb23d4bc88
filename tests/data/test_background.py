import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from support import make_linear_network, raises_code, sample_normal

import weighin as wi

COEFFICIENTS = np.array([1.0, 10.0, 100.0])
FRAME = pd.DataFrame(sample_normal(20, 3) + np.arange(3), columns=list("abc"))
ROWS, REVERSED = FRAME[:4], FRAME.iloc[:, ::-1]
EXPECTED = COEFFICIENTS * (ROWS - FRAME.mean()).to_numpy()


@pytest.mark.parametrize(
    "background",
    [
        REVERSED,
        REVERSED.mean(),
        REVERSED.mean().to_dict(),
        FRAME.to_numpy(),
        FRAME.mean().tolist(),
    ],
    ids=["frame", "series", "dict", "array", "list"],
)
def test_background_is_matched_to_the_columns_of_the_explained_rows(background):
    result = wi.shapley(make_linear_network(*COEFFICIENTS), ROWS, background=background)
    assert result.features == ("a", "b", "c")
    np.testing.assert_allclose(result.values, EXPECTED)


@pytest.mark.parametrize("row", [REVERSED.iloc[0], REVERSED.iloc[0].to_dict()])
def test_single_named_row_is_matched_to_the_background(row):
    result = wi.shapley(make_linear_network(*COEFFICIENTS), row, background=FRAME)
    np.testing.assert_allclose(result.values, EXPECTED[:1])


@pytest.mark.parametrize(
    ("X", "background"), [(REVERSED[:4], FRAME.to_numpy()), (ROWS.to_numpy(), REVERSED)]
)
def test_unnamed_rows_have_the_column_order_of_the_model(X, background):
    result = wi.shapley(
        LinearRegression().fit(FRAME, FRAME @ COEFFICIENTS), X, background=background
    )
    values = pd.DataFrame(result.values, columns=result.features)
    np.testing.assert_allclose(values[list("abc")], EXPECTED)


def test_dict_inputs_and_their_frames_are_matched_by_name():
    def predict(inputs):
        return np.hstack([inputs["left"], inputs["right"]]) @ COEFFICIENTS

    X = {"left": ROWS[["a", "b"]], "right": ROWS[["c"]]}
    background = {"right": FRAME[["c"]], "left": FRAME[["b", "a"]]}
    np.testing.assert_allclose(wi.shapley(predict, X, background=background).values, EXPECTED)


def test_integer_background_does_not_truncate_the_explained_rows():
    X, background = {"a": np.array([0.5]), "b": np.array([1.5])}, {"b": [0], "a": [0]}
    result = wi.shapley(lambda inputs: inputs["a"] + inputs["b"], X, background=background)
    np.testing.assert_allclose(result.values, [[0.5, 1.5]])


def test_numeric_columns_stay_separate_with_one_background_row():
    result = wi.shapley(make_linear_network(1, 1, 1), [2.0, -2.0, 0.5], background=np.zeros((1, 3)))
    np.testing.assert_allclose(result.values, [[2, -2, 0.5]])


def test_background_with_other_columns_is_rejected():
    with raises_code("column_mismatch", "c", "d"):
        wi.shapley(make_linear_network(1, 1, 1), ROWS, background=FRAME.rename(columns={"c": "d"}))


def test_dict_of_columns_is_matched_by_name():
    columns = {name: REVERSED[name].to_numpy() for name in REVERSED}
    named_model = LinearRegression().fit(FRAME, FRAME @ COEFFICIENTS)
    assert wi.sobol(named_model, columns).ranking == ("c", "b", "a")
    result = wi.sobol(lambda inputs: inputs["c"], columns, feature_names=list("abc"))
    assert result.ranking[0] == "c"
    result = wi.shapley(make_linear_network(*COEFFICIENTS), ROWS, background=columns)
    np.testing.assert_allclose(result.values, EXPECTED)
