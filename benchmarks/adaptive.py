"""Measure the cost, the accuracy and the coverage of the sampling options."""

import numpy as np

import weighin as wi

from .networks import make_dataset, train_mlp

TRIAL_COUNT = 100
OPTIONS = [{}, {"top_k": 10}, {"top_k": 10, "budget": 30_000}, {"budget": 30_000}]
OPTIONS += [{"tolerance": 0.1}, {"tolerance": 0.01}]


def run_benchmarks(arguments):
    """The top ten refer to all pairs of the same rows, and coverage to 200,000 new rows."""
    module = train_mlp(60, (64, 32))
    true_values = wi.permutation(module, *make_dataset(200_000, 60, seed=2)).values
    datasets = [make_dataset(1000, 60, seed=10 + seed) for seed in range(TRIAL_COUNT)]
    references = [wi.permutation(module, X, y, n_repeats=30).ranking for X, y in datasets]
    print("| Options | Median predictions | 95th percentile | Right top ten | Coverage | Lowest |")
    print("|---|--:|--:|--:|--:|--:|")
    for options in OPTIONS:
        results = [wi.permutation(module, X, y, **options) for X, y in datasets]
        counts = np.quantile([result.n_predictions for result in results], [0.5, 0.95])
        is_right = [
            set(result.ranking[:10]) == set(reference[:10])
            for result, reference in zip(results, references, strict=True)
        ]
        is_covered = [(r.low <= true_values) & (true_values <= r.high) for r in results]
        coverage = np.mean(is_covered, axis=0)
        name = ", ".join(f"`{key}={value}`" for key, value in options.items()) or "Default"
        print(
            f"| {name} | {counts[0]:,.0f} | {counts[1]:,.0f} | {np.mean(is_right):.0%} "
            f"| {coverage.mean():.1%} | {coverage.min():.0%} |"
        )
