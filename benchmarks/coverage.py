"""Simulate the coverage of permutation confidence intervals, and the false positive rate.

    python -m benchmarks.coverage [--trials 2000] [SUBSTRING ...]

Each case fixes a model, takes its importance on 400,000 rows as the true value, and then draws many
small test sets. x0 is strong, x1 is weak, and x2 is a null feature that the model uses.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, ndtr

import weighin as wi

from .simulations import run_simulations

TRUE_COEFFICIENTS = np.array([1.5, 0.3, 0.0])
MODEL_COEFFICIENTS = TRUE_COEFFICIENTS + [0, 0, 0.15]
REFERENCE_ROW_COUNT = 400_000


def build_network(intercept, output_activation):
    """Approximate the true model, with a small weight on x2 and one nonlinear hidden unit."""
    first_layer = np.column_stack([MODEL_COEFFICIENTS, -MODEL_COEFFICIENTS, [0.3, -0.3, 0.1]])
    weights, biases = [first_layer, [1, -1, 0.2]], [np.zeros(3), [intercept]]
    return wi.Network.from_weights(weights, biases, "relu", output_activation)


@dataclass(frozen=True)
class Case:
    name: str
    row_count: int
    is_classification: bool = False
    distribution: str = "normal"
    intercept: float = 0.0
    is_weighted: bool = False
    dependence: str | None = None
    options: dict = field(default_factory=dict)
    is_hard: bool = False  # no coverage is promised

    def compute_importance(self, rng, row_count):
        X, y, row_options = self.sample_dataset(rng, row_count)
        network = build_network(self.intercept, "sigmoid" if self.is_classification else "identity")
        options = {"feature_groups": {}, "random_state": rng, "n_jobs": 1, **self.options}
        if row_count == REFERENCE_ROW_COUNT:
            options |= {"n_repeats": 5, "budget": None, "tolerance": None, "top_k": None}
        if self.distribution == "cyclic":  # five periods, as many as there are repeats
            options["preprocess"] = transform_cyclic
        return wi.permutation(network, X, y, **options, **row_options)

    def sample_dataset(self, rng, row_count):
        columns, row_options = self.sample_columns(rng, row_count), {}
        if self.dependence in ("groups", "unequal"):
            group_count = row_count // 15
            pattern = [1, 1, 1, 1, 1, 1, 1, 1, 4, 30] if self.dependence == "unequal" else [1.0]
            sizes = np.resize(pattern, group_count)
            groups = row_options["groups"] = rng.choice(
                group_count, row_count, p=sizes / sizes.sum()
            )
            columns = (columns + self.sample_columns(rng, group_count)[groups]) / 2**0.5
        elif self.dependence == "time":
            innovations = self.sample_columns(rng, row_count + 50)
            columns = lfilter([0.6], [1, -0.8], innovations, axis=0)[50:]
            row_options["time"] = np.arange(row_count)
        X, noise = columns[:, :3], columns[:, 3]
        if self.is_weighted:
            jitter = rng.uniform(0.5, 1.5, row_count)
            row_options["sample_weight"] = np.where(X[:, 0] > 0, 3.0, 1.0) * jitter
        inputs = transform_cyclic(X) if self.distribution == "cyclic" else X
        signal = inputs @ TRUE_COEFFICIENTS + self.intercept
        y = rng.random(row_count) < expit(signal) if self.is_classification else signal + noise
        return X, y, row_options

    def sample_columns(self, rng, row_count):
        """Sample three features and a Gaussian noise column."""
        columns = rng.normal(size=(row_count, 4))
        if self.distribution == "t":
            columns[:, :3] = rng.standard_t(5, (row_count, 3))
        elif self.distribution == "lognormal":
            columns[:, :3] = np.exp(columns[:, :3]) - 1.65
        elif self.distribution == "rare":
            columns[:, :3] = 4 * (rng.random((row_count, 3)) < 0.02)
        elif self.distribution == "ties":
            columns[:, :3] = columns[:, :3].round().clip(-1, 1)
        return columns


def transform_cyclic(X):
    return np.sin(10 * np.pi * ndtr(X))


def compute_l3_error(y, predictions):
    return np.mean(np.abs(y - predictions) ** 3) ** (1 / 3)


CASES = [
    *(Case("regression", size) for size in (150, 1000, 5000)),
    *(Case("classification", size, True) for size in (150, 1000, 5000)),
    Case("2 repeats", 300, options={"n_repeats": 2}),
    Case("200 repeats", 300, options={"n_repeats": 200}),
    *(Case("sample weights", size, is_weighted=True) for size in (150, 1000)),
    Case("sample weights, classes", 500, True, is_weighted=True),
    *(Case("groups of 15", size, dependence="groups") for size in (300, 1500)),
    Case("groups of 15, classes", 600, True, dependence="groups"),
    Case("time series", 2000, dependence="time"),
    *(Case("accuracy", size, True, options={"scoring": "accuracy"}) for size in (150, 1000)),
    *(Case("ROC AUC", size, True, options={"scoring": "roc_auc"}) for size in (150, 1000)),
    *(Case("F1", size, True, options={"scoring": "f1"}) for size in (150, 1000)),
    *(Case("R2", size, options={"scoring": "r2"}) for size in (150, 1000)),
    Case("custom function (jackknife)", 300, options={"scoring": compute_l3_error}),
    Case("5% positives", 500, True, intercept=-3.9),
    Case("5% positives, ROC AUC", 500, True, intercept=-3.9, options={"scoring": "roc_auc"}),
    Case("5% positives, F1", 4000, True, intercept=-3.9, options={"scoring": "f1"}),
    Case("features with three values", 300, distribution="ties"),
    Case("cyclic features", 300, distribution="cyclic"),
    *(
        Case(f"`{name}={value}`", 2000, options={name: value})
        for name, value in (("budget", 2500), ("tolerance", 0.1), ("top_k", 2))
    ),
    Case("t(5) features", 150, distribution="t", is_hard=True),
    *(
        Case("lognormal features", size, distribution="lognormal", is_hard=True)
        for size in (150, 1000)
    ),
    Case("a level in 2% of rows", 300, distribution="rare", is_hard=True),
    Case("very unequal groups", 600, dependence="unequal", is_hard=True),
    Case("short time series", 150, dependence="time", is_hard=True),
]


class CoverageRates(NamedTuple):
    coverage: np.ndarray  # per feature
    false_positive_rate: float
    interval_fraction: float  # of the trials that report intervals


def simulate_case(case, trial_count):
    rng = np.random.default_rng([case.row_count, *case.name.encode()])
    reference_count = 1 + trial_count // 500
    references = [case.compute_importance(rng, REFERENCE_ROW_COUNT) for _ in range(reference_count)]
    true_values = np.mean([reference.values for reference in references], axis=0)
    true_values[2] = 0  # x2 is independent of all other variables
    results = [case.compute_importance(rng, case.row_count) for _ in range(trial_count)]
    results = [result for result in results if result.matters is not None]
    is_covered = [(result.low <= true_values) & (true_values <= result.high) for result in results]
    false_positive_rate = np.mean([result.p_values[2] < 0.05 for result in results])
    return CoverageRates(
        np.mean(is_covered, axis=0), false_positive_rate, len(results) / trial_count
    )


def main():
    results = run_simulations(simulate_case, CASES, __doc__, 2000, lambda case: case.name)
    print("| Case | Rows | Strong | Weak | Null | False positives |\n|---|--:|--:|--:|--:|--:|")
    for case, rates in results:
        name = case.name + " (hard)" * case.is_hard
        if rates.interval_fraction < 0.995:
            name += f" (intervals in {rates.interval_fraction:.0%})"
        cells = (f"{rate:.1%} |" for rate in (*rates.coverage, rates.false_positive_rate))
        print(f"| {name} | {case.row_count:,} |", *cells)


if __name__ == "__main__":
    main()
