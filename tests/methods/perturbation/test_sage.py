import numpy as np
import pytest
from support import (
    add_noise,
    has_note,
    make_linear_network,
    make_random_network,
    raises_code,
    sample_normal,
    wrap_as_black_box,
)

import weighin as wi

COEFFICIENTS = np.array([1, -2, 0.5])
MODEL = make_linear_network(*COEFFICIENTS)
X = sample_normal(5000, 3) * [1, 1, 2]
Y = add_noise(X @ COEFFICIENTS)


def test_values_match_closed_form_and_sum_to_improvement():
    result = wi.sage(MODEL, X, Y, tolerance=0.004)
    np.testing.assert_allclose(result.values, COEFFICIENTS**2 * X.var(axis=0), atol=0.1)
    assert result.values.sum() == pytest.approx(result.constant_baseline - result.baseline)
    assert (result.standard_errors > 0).all()


def test_segment_values_sum_to_segment_improvement():
    is_extreme = np.abs(X[:, 0]) > 1
    result = wi.sage(MODEL, X, Y, by=is_extreme, tolerance=0.01)
    for label, segment in result.segments.items():
        expected = COEFFICIENTS**2 * (X[is_extreme == label] ** 2).mean(axis=0)
        np.testing.assert_allclose(segment.values, expected, atol=0.3)
        assert segment.values.sum() == pytest.approx(segment.constant_baseline - segment.baseline)


def test_interaction_is_split_equally():
    data = sample_normal(3000, 3)
    result = wi.sage(lambda X: X[:, 0] * X[:, 1], data, data[:, 0] * data[:, 1], tolerance=0.03)
    half = np.var(data[:, 0] * data[:, 1]) / 2
    np.testing.assert_allclose(result.values, [half, half, 0], atol=0.04)


def test_constant_model_needs_no_sampling():
    batch_sizes = []
    result = wi.sage(lambda X: batch_sizes.append(len(X)) or np.ones(len(X)), X, Y)
    assert not result.values.any()
    assert sum(batch_sizes) < 2 * len(Y)


def test_exhausted_budget_is_reported():
    assert has_note(wi.sage(MODEL, X, Y, budget=5000), "budget_exhausted")


def test_metric_must_be_a_mean_over_rows():
    with raises_code("metric_not_rowwise", "R2"):
        wi.sage(MODEL, X, Y, scoring="r2")


def test_sampling_continues_until_rare_segment_is_sampled():
    labels = np.minimum(np.arange(len(X)), 8)  # eight segments of one row each
    result = wi.sage(MODEL, X, Y, by=labels, tolerance=10)
    assert list(result.segments) == list(range(9))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_segment_with_single_group_has_no_intervals():
    labels = np.arange(120) % 6
    result = wi.sage(MODEL, X[:120], Y[:120], by=labels, groups=labels, budget=30_000)
    assert np.isfinite(result.standard_errors).all()
    assert all(np.isnan(segment.standard_errors).all() for segment in result.segments.values())


def test_batches_without_weight_are_not_sampled():
    data, weights = sample_normal(40_000, 3), np.zeros(40_000)
    weights[:2] = 1
    result = wi.sage(MODEL, data, data @ COEFFICIENTS, sample_weight=weights)
    assert result.values.sum() == pytest.approx(np.var(data[:2] @ COEFFICIENTS))


def test_small_budget_scores_fewer_rows_and_keeps_valid_intervals():
    results = [wi.sage(MODEL, X, Y, budget=4000, random_state=seed) for seed in range(40)]
    assert all(3800 < result.n_predictions <= 4000 for result in results)
    assert has_note(results[0], "rows_subsampled")
    assert results[0].rows < 1000
    expected = COEFFICIENTS**2 * [1, 1, 4]
    assert np.mean([(item.low < expected) & (expected < item.high) for item in results]) > 0.9


def test_top_k_stops_only_when_the_boundary_is_decided():
    decided, tied = (wi.sage(MODEL, X, Y, top_k=top_k) for top_k in (1, 2))
    assert decided.ranking[0] == "x1"
    assert not has_note(decided, "budget_exhausted")
    assert decided.n_predictions < tied.n_predictions / 2


def test_black_box_receives_few_batch_shapes():
    batch_sizes = []
    wi.sage(lambda X: batch_sizes.append(len(X)) or X @ COEFFICIENTS, X, Y, tolerance=0.01)
    assert len(set(batch_sizes[batch_sizes.index(len(X)) :])) <= 3


def test_result_is_independent_of_thread_count():
    assert wi.sage(MODEL, X, Y, n_jobs=1) == wi.sage(MODEL, X, Y, n_jobs=3)


def test_compiled_sequence_matches_the_black_box():
    network = make_random_network([3, 20, 10, 2])
    data, targets = X[:333], add_noise(network.predict(X[:333])[:, 0])
    compiled, black_box = (
        wi.sage(model, data, targets, output=0, tolerance=0.5)
        for model in (network, wrap_as_black_box(network))
    )
    np.testing.assert_allclose(compiled.values, black_box.values, rtol=1e-4)
