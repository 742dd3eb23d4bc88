"""Simulate the coverage of the intervals of other methods, segments, differences and ranks.

    python -m benchmarks.derived_coverage [--trials 1000] [SUBSTRING ...]

The true value is that of the same call on 400,000 rows; for Shapley values, it is exact.
"""

from functools import partial

import numpy as np

import weighin as wi

from .simulations import run_simulations

REFERENCE_ROW_COUNT = 400_000


def predict(X, second_coefficient=1.0):
    interactions = X[:, 0] * np.tanh(X[:, 2]) / 2 + np.sin(X[:, 1] * X[:, 3]) / 3
    return X[:, 0] + second_coefficient * X[:, 1] + interactions


def sample_dataset(rng, row_count):
    X = rng.normal(size=(row_count, 4))
    return X, predict(X) + rng.normal(size=row_count)


def run_permutation(rng, row_count):
    return wi.permutation(predict, *sample_dataset(rng, row_count), random_state=rng)


def run_unscored(method, rng, row_count, **options):
    return method(predict, sample_dataset(rng, row_count)[0], random_state=rng, **options)


def compute_segments(rng, row_count):
    X, y = sample_dataset(rng, row_count)
    return wi.permutation(predict, X, y, by=X[:, 2] > 0.5, random_state=rng).segments


def compare_models(rng, row_count):
    (X, y), seed = sample_dataset(rng, row_count), int(rng.integers(2**31))
    models = predict, partial(predict, second_coefficient=0.9)
    return wi.compare(*(wi.permutation(model, X, y, random_state=seed) for model in models))


ESTIMATORS = {
    "`sobol`": partial(run_unscored, wi.sobol),
    "`interactions`": partial(run_unscored, wi.interactions, features=[(0, 2), (1, 3)]),
    "`sensitivity`": partial(run_unscored, wi.sensitivity),
    "`integrated_gradients`": partial(run_unscored, wi.integrated_gradients, n_steps=8),
    "A segment with three tenths of the rows": lambda rng, size: compute_segments(rng, size)[True],
    "Two features": lambda rng, size: run_permutation(rng, size).compare("x0", "x1").importance,
    "Two segments": lambda rng, size: wi.compare(*compute_segments(rng, size).values()),
    "Two models on the same rows": compare_models,
    "Two sets of rows": lambda rng, size: wi.compare(
        run_permutation(rng, size), run_permutation(rng, size)
    ),
}


def measure_value_coverage(estimate, rng, row_count, trial_count):
    true_values = np.mean([estimate(rng, REFERENCE_ROW_COUNT).values for _ in range(4)], axis=0)
    results = (estimate(rng, row_count) for _ in range(trial_count))
    # Where two models treat a feature identically, they differ only by rounding error.
    is_covered = [
        (result.low <= true_values + 1e-9) & (true_values - 1e-9 <= result.high)
        for result in results
    ]
    return np.mean(is_covered, axis=0)


def measure_rank_coverage(rng, row_count, trial_count):
    """Use six nearly tied features, which is the hardest case for simultaneous intervals."""
    coefficients, true_ranks, is_covered = 1 - 1e-6 * np.arange(6), np.arange(1, 7), []
    for _ in range(trial_count):
        X = rng.normal(size=(row_count, 6))
        y = X @ coefficients + rng.normal(size=row_count)
        result = wi.permutation(wi.Network.from_weights([coefficients]), X, y, random_state=rng)
        is_covered.append(
            ((result.rank_low <= true_ranks) & (true_ranks <= result.rank_high)).all()
        )
    return np.mean(is_covered)


def measure_shapley_coverage(rng, row_count, trial_count):
    shapes = (10, 30), (30, 20), (20, 1)
    network = wi.Network.from_weights([rng.normal(size=shape) for shape in shapes])
    X = rng.normal(size=(row_count, 10))
    exact_values = wi.shapley(network, X, background=X[:100], tolerance=0).values
    result = wi.shapley(network, X, background=X[:100], tolerance=0.1)
    return np.mean(np.abs(result.values - exact_values) <= 1.96 * result.standard_errors, axis=0)


CASES = {name: partial(measure_value_coverage, estimate) for name, estimate in ESTIMATORS.items()}
CASES["All six ranks simultaneously"] = measure_rank_coverage
CASES["`shapley`, within 1.96 standard errors"] = measure_shapley_coverage


def simulate_case(name, trial_count):
    rng = np.random.default_rng([*name.encode()])
    return [np.atleast_1d(CASES[name](rng, row_count, trial_count)) for row_count in (150, 1000)]


def format_range(rates):
    return " to ".join(dict.fromkeys(f"{100 * rate:.1f}" for rate in (min(rates), max(rates))))


def main():
    results = run_simulations(simulate_case, CASES, __doc__, 1000)
    print("| Interval | 150 rows | 1,000 rows |\n|---|--:|--:|")
    for name, rates_by_size in results:
        print(f"| {name} |", *(f"{format_range(rates)}% |" for rates in rates_by_size))


if __name__ == "__main__":
    main()
