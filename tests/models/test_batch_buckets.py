"""A model that compiles for each input shape receives few shapes."""

import jax
import numpy as np
import pytest

import weighin as wi
from weighin.models.batch_buckets import iter_bucket_sizes


@pytest.mark.parametrize("max_size", [None, 100, 3000])
@pytest.mark.parametrize("row_count", [1, 11, 256, 1000, 5000, 40_000])
def test_buckets_cover_rows_within_max_size(row_count, max_size):
    padded = list(iter_bucket_sizes(row_count, max_size, may_pad=True))
    unpadded = list(iter_bucket_sizes(row_count, max_size, may_pad=False))
    assert row_count <= sum(padded) < 1.25 * row_count + 256
    assert sum(unpadded) == row_count
    assert max(padded + unpadded) <= (max_size or np.inf)


def test_jitted_function_compiles_few_shapes_and_gives_same_result():
    X = np.random.default_rng(0).integers(np.arange(2, 10), size=(1500, 8)).astype(np.float32)
    weights, shapes = np.arange(8, dtype=np.float32), set()

    @jax.jit
    def predict(rows):
        shapes.add(rows.shape)
        return rows @ weights

    result = wi.sobol(predict, X)
    assert len(shapes) <= 4
    np.testing.assert_allclose(result.values, wi.sobol(lambda rows: rows @ weights, X).values)
