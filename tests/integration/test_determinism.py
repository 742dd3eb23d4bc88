"""Results do not depend on the thread count, the storage of X, or a model's rounding."""

import numpy as np
import pytest
from support import (
    add_noise,
    make_random_network,
    make_random_weights,
    sample_labels,
    sample_normal,
    wrap_as_black_box,
)

import weighin as wi

LOSS_METHODS = [wi.permutation, wi.conditional, wi.sage]


@pytest.mark.parametrize("method", LOSS_METHODS)
def test_result_is_independent_of_thread_count(method):
    network = make_random_network((6, 40, 20, 1), dtype=np.float32)
    X = sample_normal(20_000, 6)
    X[:, 1] += X[:, 0]
    y = add_noise(network.predict(X))
    serial, *threaded = (method(network, X, y, n_jobs=n_jobs) for n_jobs in (1, 2, 5))
    assert all(result == serial for result in threaded)
    assert method(network, X, y, random_state=1) != serial


def test_scheduling_by_batch_equals_scheduling_by_task():
    network, X = make_random_network((3, 8, 1)), sample_normal(170_000, 3)
    y = add_noise(network.predict(X))
    assert wi.permutation(network, X, y, n_jobs=2) == wi.permutation(network, X, y, n_jobs=5)


@pytest.mark.parametrize("is_black_box", [False, True])
@pytest.mark.parametrize("method", LOSS_METHODS)
def test_unused_column_scores_exactly_zero(method, is_black_box):
    weights, biases = make_random_weights((4, 33, 17, 1), dtype=np.float32)
    weights[0][1] = 0
    network = wi.Network.from_weights(weights, biases, "tanh", "sigmoid")
    X = sample_normal(1003, 4)
    model = wrap_as_black_box(network) if is_black_box else network
    result = method(model, X, sample_labels(network.predict(X)))
    assert (result.values[1], result.low[1], result.high[1]) == (0, 0, 0)
    assert result.matters is None or not result.matters[1]


def test_memory_map_gives_same_result_as_array(tmp_path):
    network, X = make_random_network((5, 8, 1)), sample_normal(9000, 5)
    np.save(tmp_path / "X.npy", X)
    y = add_noise(network.predict(X))
    memory_map = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert wi.permutation(network, memory_map, y) == wi.permutation(network, X, y)
