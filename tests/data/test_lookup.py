import numpy as np
import pandas as pd
import pytest
from support import make_linear_network, raises_code, sample_normal

import weighin as wi
from weighin.data.lookup import find_index


@pytest.mark.parametrize(("key", "expected"), [("b", 1), (0, 0), (-1, 2), (np.int8(-3), 0)])
def test_find_index_accepts_names_and_indices(key, expected):
    assert find_index("column", key, ["a", "b", "c"]) == expected


def test_names_take_precedence_over_indices():
    assert find_index("output", 1, [1, 2]) == 0
    assert find_index("output", "2", [1, 2]) == 1
    assert find_index("output", 0, [1, 2]) == 0


@pytest.mark.parametrize("key", ["z", 2, -3, 0.0, None])
def test_unknown_key_raises_with_the_category_in_its_code(key):
    with raises_code("unknown_output", repr(key)):
        find_index("output", key, {"a": None, "b": None})


def test_boolean_is_not_an_index():
    with raises_code("unknown_column"):
        find_index("column", True, ["a", "b"])


@pytest.mark.parametrize(
    "mask",
    [
        [False, True, True],
        np.array([False, True, True]),
        pd.Series([False, True, True]),
        pd.Series({"x2": True, "x1": True, "x0": False}),
    ],
)
def test_boolean_mask_selects_features_in_every_option(mask):
    model, X = make_linear_network(1, 2, 3), sample_normal(100, 3)
    assert wi.interactions(model, X, features=mask).pairs == (("x1", "x2"),)
    assert wi.effects(model, X, features=mask).features == ("x1", "x2")
    assert wi.sobol(model, X, probes=mask).probes == ("x1", "x2")
    assert wi.sobol(model, X, feature_groups={"group": mask}).features == ("x0", "group")
    curves = wi.effects(model, X.round(), categorical=mask).curves
    assert [curve.is_categorical for curve in curves] == [False, True, True]


@pytest.mark.parametrize("mask", [[True, True], pd.Series({"a": True, "b": True, "c": False})])
def test_mask_that_does_not_match_the_features_is_rejected(mask):
    with raises_code("feature_mask_mismatch"):
        wi.interactions(make_linear_network(1, 2, 3), sample_normal(100, 3), features=mask)
