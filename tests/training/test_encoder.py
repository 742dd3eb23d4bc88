import numpy as np
import pandas as pd
from scipy import sparse
from support import sample_normal

from weighin.training.encoder import Encoder

FRAME = pd.DataFrame(
    {"size": [1.0, 2, 3, np.nan, 2, 2], "color": ["red", "red", "blue", "blue", "rare", None]}
)


def test_encoder_standardizes_imputes_and_pools_rare_categories():
    encoder = Encoder.fit(FRAME)
    assert encoder.encoded_names == [
        "size",
        "size (term 2)",
        "color = blue",
        "color = red",
        "color = (other)",
    ]
    assert encoder.source_columns.tolist() == [0, 0, 1, 1, 1]
    test_frame = pd.DataFrame({"size": [3, np.nan, 1e9], "color": ["red", "unseen", None]})
    std = FRAME["size"].std(ddof=0)
    expected = [[1 / std, 0, 0, 1, 0], [0, 1, 0, 0, 1], [1.5 / std, 0, 0, 0, 1]]
    np.testing.assert_allclose(encoder.transform(test_frame), expected, rtol=1e-6)


def test_piecewise_linear_terms_require_enough_rows():
    frame = pd.DataFrame(sample_normal(4000, 1))
    assert len(Encoder.fit(frame).source_columns) == 5
    assert len(Encoder.fit(frame, piecewise_linear=False).source_columns) == 1
    assert len(Encoder.fit(frame[:2999]).source_columns) == 1


def test_dates_expand_to_a_trend_and_five_fourier_pairs():
    frame = pd.DataFrame({"date": pd.date_range("2020", periods=500, freq="7h", tz="UTC")})
    encoded = Encoder.fit(frame).transform(frame)
    assert encoded.shape == (500, 11)
    np.testing.assert_allclose(encoded.std(axis=0), 1, rtol=1e-4)


def test_large_one_hot_design_matrix_is_sparse(monkeypatch):
    monkeypatch.setattr("weighin.training.encoder._MAX_DENSE_ELEMENT_COUNT", 100)
    frame = pd.DataFrame({"letter": list("abcdefghij") * 5})
    encoder = Encoder.fit(frame)
    matrix = encoder.build_design_matrix(frame)
    assert sparse.issparse(matrix)
    np.testing.assert_array_equal(matrix.toarray(), encoder.transform(frame))


def test_description_mentions_only_the_requested_columns():
    description = " ".join(Encoder.fit(FRAME).describe(FRAME[["color"]]))
    assert "color" in description
    assert "size" not in description


def test_frequent_missing_values_are_not_pooled_with_rare_categories():
    frame = pd.DataFrame({"cabin": [None] * 10 + ["deck"] * 10 + ["C85", "B42"]})
    encoder = Encoder.fit(frame)
    assert encoder.encoded_names == ["cabin = deck", "cabin = (missing)", "cabin = (other)"]
    assert encoder.transform(frame).sum(axis=0).tolist() == [10, 10, 2]
