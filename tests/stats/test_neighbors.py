import numpy as np
from support import sample_normal

from weighin.stats.neighbors import (
    compute_neighbor_correlations,
    compute_neighbor_z_score,
    find_nearest_neighbors,
)


def test_duplicate_rows_are_not_their_own_neighbors():
    assert find_nearest_neighbors(np.array([[0.0], [0], [5], [7]])).tolist() == [1, 0, 3, 2]


def test_neighbor_statistics_separate_a_smooth_function_from_noise():
    points, noise = np.hsplit(sample_normal(500, 2), 2)
    neighbors, signal = find_nearest_neighbors(points), np.sin(3 * points)
    correlations = compute_neighbor_correlations(np.hstack([signal, noise, 0 * noise]), neighbors)
    np.testing.assert_allclose(correlations, [1, 0, 0], atol=0.15)
    assert compute_neighbor_z_score(signal, neighbors) > 10
    assert abs(compute_neighbor_z_score(noise, neighbors)) < 3
