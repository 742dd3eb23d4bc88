import numpy as np
import pandas as pd
import pytest
from scoring_fixtures import (
    LINEAR_MODEL,
    MULTICLASS_MODEL,
    ROW_COUNT,
    Y_CONTINUOUS,
    Y_MULTICLASS,
    X,
)
from sklearn.linear_model import LinearRegression
from support import assert_same_importance, has_note, raises_code, sample_normal

import weighin as wi


@pytest.mark.parametrize(
    ("model", "y"),
    [(LINEAR_MODEL, Y_CONTINUOUS), (MULTICLASS_MODEL, np.array(list("abc"))[Y_MULTICLASS])],
)
def test_permuted_index_is_aligned_by_best_fit(model, y):
    frame, targets = pd.DataFrame(X), pd.Series(y)
    weights = pd.Series(1 + np.arange(ROW_COUNT) % 3)
    expected = wi.permutation(model, X, y, sample_weight=weights.to_numpy())
    order = np.random.default_rng(0).permutation(ROW_COUNT)

    by_label = wi.permutation(model, frame, targets[order], sample_weight=weights[order])
    assert_same_importance(by_label, expected)
    assert has_note(by_label, "rows_aligned_by_label")

    by_position = wi.permutation(model, frame.set_axis(order), targets, sample_weight=weights)
    assert_same_importance(by_position, expected)
    assert has_note(by_position, "rows_aligned_by_position")

    with raises_code("ambiguous_row_alignment", "sample_weight.loc[X.index]"):
        wi.permutation(model, frame, targets, sample_weight=weights[order])


@pytest.mark.parametrize(
    ("method", "model"), [(wi.permutation, LINEAR_MODEL), (wi.drop_column, LinearRegression())]
)
def test_ambiguous_alignment_is_rejected(method, model):
    unrelated_targets = pd.Series(sample_normal(ROW_COUNT, 1, seed=3)[:, 0])[::-1]
    with raises_code("ambiguous_row_alignment", "y.loc[X.index]"):
        method(model, pd.DataFrame(X), unrelated_targets)
