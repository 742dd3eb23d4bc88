"""Time Shapley values against SHAP at equal error, and interactions and Sobol against a loop."""

from functools import partial
from itertools import combinations

import numpy as np
import shap
import torch

import weighin as wi

from .networks import UntraceableResidualNetwork, make_dataset, train_mlp, train_module
from .timing import compare_with_peers, print_table_header, time_fastest_call

REPEAT_COUNT = 5
SHAPLEY_CASES = [(200, 20, (64, 32)), (200, 50, (100,)), (100, 12, (256, 128))]
VARIANCE_CASES = [(10_000, 50, (100,)), (10_000, 20, (64, 32)), (5000, 200, (128, 64))]


def benchmark_shapley(name, module, feature_count, row_count):
    """The reference is a mean of 20 runs. SHAP gets the fewest permutations with equal error."""
    X, _ = make_dataset(100 + row_count, feature_count)
    background, X = X[:100], X[100:]
    run_weighin = partial(wi.shapley, module, X, background=background)
    reference = np.mean([run_weighin(random_state=seed).values for seed in range(1, 21)], axis=0)

    def compute_error(values):
        return np.sqrt(((values - reference) ** 2).sum() / (reference**2).sum())

    @torch.inference_mode()
    def predict(rows):
        return module(torch.from_numpy(rows).float())[:, 0].numpy()

    seconds, result = time_fastest_call(run_weighin)
    error, explainer = (
        compute_error(result.values),
        shap.PermutationExplainer(predict, background, seed=0),
    )

    def run_shap(permutation_count):
        return explainer(
            X, max_evals=permutation_count * (2 * feature_count + 1), silent=True
        ).values

    permutation_count = max(1, int((compute_error(run_shap(2)) / error) ** 2 * 2))
    shap_seconds, shap_values = time_fastest_call(partial(run_shap, permutation_count))
    cells = (
        f"{seconds:.3g} s | {error:.1%} | {shap_seconds:.3g} s | {compute_error(shap_values):.1%}"
    )
    print(f"| {name} | {cells} | {shap_seconds / seconds:.1f}x |")


@torch.inference_mode()
def run_variance_loop(module, X, feature_pairs, batch_size):
    """Compute interactions, or Sobol indices without `feature_pairs`, predicting each swap once."""
    X, buffer = torch.from_numpy(X), torch.from_numpy(X.copy())

    def predict_replaced(columns, donors):
        for column in columns:
            buffer[:, column] = X[:, column][donors]
        outputs = torch.cat([module(batch) for batch in buffer.split(batch_size)])
        for column in columns:
            buffer[:, column] = X[:, column]
        return outputs

    baseline, values = predict_replaced((), None), 0
    columns = np.unique(feature_pairs or range(X.shape[1])).tolist()
    for donors in (torch.randperm(len(X)) for _ in range(REPEAT_COUNT)):
        singles = {column: predict_replaced([column], donors) for column in columns}
        if feature_pairs:
            differences = [
                (baseline - singles[a] - singles[b] + predict_replaced([a, b], donors)) / 2
                for a, b in feature_pairs
            ]
        else:
            differences = [
                (baseline - single) / (2 * baseline.var()) ** 0.5 for single in singles.values()
            ]
        values += (
            np.array([difference.square().mean() for difference in differences]) / REPEAT_COUNT
        )
    return values


def benchmark_variance_method(name, method, row_count, feature_count, hidden_sizes):
    module, (X, _) = train_mlp(feature_count, hidden_sizes), make_dataset(row_count, feature_count)
    feature_pairs = list(combinations(range(16), 2)) if method == "interactions" else None
    estimate = partial(wi.interactions, features=feature_pairs) if feature_pairs else wi.sobol
    peers = {
        f"PyTorch loop, batch {size}": partial(run_variance_loop, module, X, feature_pairs, size)
        for size in (2500, row_count)
    }
    compare_with_peers(name, lambda: estimate(module, X, n_repeats=REPEAT_COUNT).values, peers, 0.1)


def benchmark_segments():
    module, (X, y) = train_mlp(50, (64, 32)), make_dataset(20_000, 50)
    for segment_count, labels in ((1, None), (4, np.arange(len(X)) % 4)):
        timing = time_fastest_call(
            partial(wi.permutation, module, X, y, n_repeats=REPEAT_COUNT, by=labels)
        )
        print(f"\n20,000 x 50, (64, 32), in {segment_count} segments: {timing.seconds:.3g} s")


def format_case(method, row_count, feature_count, hidden_sizes):
    return f"`{method}`, {row_count:,} x {feature_count}, ({', '.join(map(str, hidden_sizes))})"


def run_benchmarks(arguments):
    print("| Case | weighin | weighin error | SHAP | SHAP error | Speedup |")
    print("|---|--:|--:|--:|--:|--:|")
    for row_count, feature_count, hidden_sizes in SHAPLEY_CASES:
        if arguments.only in (
            name := format_case("shapley", row_count, feature_count, hidden_sizes)
        ):
            benchmark_shapley(
                name, train_mlp(feature_count, hidden_sizes), feature_count, row_count
            )
    if arguments.only in (name := "`shapley`, 50 x 20, a residual black box"):
        module = train_module(UntraceableResidualNetwork(20), *make_dataset(5000, 20))
        benchmark_shapley(name, module, 20, 50)
    print()
    print_table_header()
    for method in ("interactions", "sobol"):
        for case in VARIANCE_CASES:
            if arguments.only in (name := format_case(method, *case)):
                benchmark_variance_method(name, method, *case)
    if arguments.only in "segments":
        benchmark_segments()
