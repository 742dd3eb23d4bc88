import numpy as np
import pytest

import weighin as wi
from weighin.backends.deduplication import compute_level_codes, find_unique_pairs
from weighin.evaluation.perturbations import RowPairs


def test_level_code_is_index_of_first_equal_row():
    values = np.array([[5.0, 7, 5, 5, 7], [1, 1, 2, 1, 1]])
    assert compute_level_codes(values).tolist() == [0, 1, 2, 0, 1]


def test_unique_pairs_reconstruct_all_pairs():
    rng = np.random.default_rng(0)
    codes = compute_level_codes(rng.integers(4, size=(1, 30)))
    pairs = RowPairs(np.arange(30), rng.integers(30, size=(30, 9)))
    unique, (rows, donors) = find_unique_pairs(pairs, codes), pairs.flattened
    evaluated_rows = np.concatenate([np.arange(30), unique.rows])
    evaluated_codes = np.concatenate([codes, codes[unique.donors]])
    assert evaluated_rows[unique.inverse_indices].tolist() == rows.tolist()
    assert evaluated_codes[unique.inverse_indices].tolist() == codes[donors].tolist()
    assert len(set(zip(evaluated_rows, evaluated_codes, strict=True))) == len(evaluated_rows)


def test_column_with_k_values_costs_k_minus_one_predictions_per_row():
    X = np.random.default_rng(0).integers(3, size=(3000, 1)).astype(float)
    batch_sizes = []

    def predict(X):
        batch_sizes.append(len(X))
        return 2 * X[:, 0]

    result = wi.permutation(predict, X, 2 * X[:, 0], n_repeats=50)
    assert sum(batch_sizes) < 3.2 * len(X)  # the baseline, two other values, and verification
    assert result.values[0] == pytest.approx(8 * X.var(), rel=0.02)
