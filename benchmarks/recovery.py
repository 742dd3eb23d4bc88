"""Measure how well each method separates informative from null features on simulated problems.

    python -m benchmarks.recovery [--trials 10]

Each figure is an AUC: the probability that an informative feature ranks above a null one, for
networks that `study` trained on 1,000 rows. Each problem returns X, the noise-free target, and the
number of leading features that are informative.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import weighin as wi

ROW_COUNT = 1000
METHODS = [
    "permutation",
    "conditional",
    "sage",
    "drop_column",
    "sensitivity",
    "integrated_gradients",
    "garson",
    "gedeon",
    "olden",
]


def make_linear_problem(rng):
    X = rng.normal(size=(ROW_COUNT, 8))
    return X, X[:, :4] @ [2, -1, 0.5, 0.25], 4


def make_friedman_problem(rng):
    X = rng.random((ROW_COUNT, 10))
    nonlinear_terms = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2
    return X, nonlinear_terms + X[:, 3:5] @ [10, 5], 5


def make_interaction_problem(rng):
    X = rng.normal(size=(ROW_COUNT, 8))
    return X, 2 * X[:, 0] * X[:, 1], 2


def make_correlated_problem(rng):
    X = rng.normal(size=(ROW_COUNT, 6))
    X[:, 3:] = 0.99 * X[:, :1] + 0.14 * X[:, 3:]
    return X, X[:, :3] @ [4, 0.4, 0.3], 3


def make_high_cardinality_problem(rng):
    X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)))
    X["level"] = rng.choice([f"l{index}" for index in range(50)], ROW_COUNT)
    return X, X.iloc[:, :3] @ [2, 0.5, 0.25], 3


def make_unscaled_problem(rng):
    X, signal, informative_count = make_linear_problem(rng)
    return X * [1000, 100, 10, 1, 0.1, 0.01, 1, 1000], signal, informative_count


def make_heavy_tailed_problem(rng):
    X, signal, informative_count = make_linear_problem(rng)
    X[:, informative_count:] = np.exp(2 * X[:, informative_count:])
    return X, signal, informative_count


PROBLEMS = {
    "Linear": make_linear_problem,
    "Friedman 1": make_friedman_problem,
    "Pure interaction": make_interaction_problem,
    "Correlated copies": make_correlated_problem,
    "Null, 50 levels": make_high_cardinality_problem,
    "Unscaled inputs": make_unscaled_problem,
    "Null, heavy tails": make_heavy_tailed_problem,
}


def compute_auc(values, informative_count):
    differences = values[:informative_count, None] - values[informative_count:]
    return np.mean((differences > 0) + (differences == 0) / 2)


def compute_garson_without_data(model, X):
    """Apply Garson's algorithm to the equivalent network that takes unscaled columns."""
    source_names = X.columns[model.encoder.source_columns]
    stds = [X[name].std() if X[name].dtype.kind == "f" else 1 for name in source_names]
    first_layer, *other_layers = (layer.weights for layer in model.network.layers)
    groups = {name: np.flatnonzero(source_names == name).tolist() for name in X}
    network = wi.Network.from_weights([first_layer / np.c_[stds], *other_layers])
    return wi.garson(network, feature_groups=groups).values


def run_trial(name, seed):
    rng = np.random.default_rng([seed, *name.encode()])
    X, signal, informative_count = PROBLEMS[name](rng)
    X = pd.DataFrame(X).add_prefix("f")
    table = X.assign(y=signal + rng.normal(size=ROW_COUNT))
    report = wi.study(table, "y", methods=METHODS, probes=0, random_state=seed, n_jobs=1)
    by_method = [result.sizes(result.values) for result in report.values()]
    by_method.append(
        np.mean([compute_garson_without_data(model, X) for model in report.models], axis=0)
    )
    return [compute_auc(values, informative_count) for values in by_method]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    trial_count, pool = parser.parse_args().trials, ProcessPoolExecutor()
    trials = [pool.map(run_trial, [name] * trial_count, range(trial_count)) for name in PROBLEMS]
    mean_aucs = np.array([np.mean(list(aucs), axis=0) for aucs in trials])
    print("| Method |", *(f"{name} |" for name in PROBLEMS))
    print("|---|" + "--:|" * len(PROBLEMS))
    labels = [*(f"`{method}`" for method in METHODS), "`garson`, no data"]
    for label, aucs in zip(labels, mean_aucs.T, strict=True):
        print(f"| {label} |", *(f"{auc:.2f} |" for auc in aucs))


if __name__ == "__main__":
    main()
