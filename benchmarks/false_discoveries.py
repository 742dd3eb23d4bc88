"""Simulate how often permutation, study, conditional and drop_column flag a null feature.

    python -m benchmarks.false_discoveries [--trials 300] [SUBSTRING ...]

In every case the first features are informative, the last of those is weak, and the rest are null.
Each case returns its result and the number of informative features.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import weighin as wi

from .simulations import run_simulations

DEPENDENCE_FUNCTIONS = {
    "linear": lambda a, b: a,
    "square": lambda a, b: (a * a - 1) / 2**0.5,
    "sine": lambda a, b: np.sin(2 * a) * 2**0.5,
    "product": lambda a, b: a * b,
    "absolute product": lambda a, b: np.abs(a) * b,
    "sine of a product": lambda a, b: np.sin(2 * a * b) * 1.6,
}


def sample_dataset(rng, row_count, informative_count, is_classification=False, null_count=6):
    X = rng.normal(size=(row_count, informative_count + null_count))
    signal = X[:, :informative_count] @ [1.5, 1.0, 0.25][3 - informative_count :]
    if is_classification:
        y = rng.random(row_count) < expit(1.5 * signal)
    else:
        y = signal + rng.normal(size=row_count)
    return pd.DataFrame(X).add_prefix("x"), y


def run_study(rng, informative_count=3, is_classification=False, **options):
    X, y = sample_dataset(rng, 300, informative_count, is_classification)
    report = wi.study(
        X.assign(y=y), "y", methods="permutation", random_state=rng, n_jobs=1, **options
    )
    return report["permutation"], informative_count


def run_drop_column(rng):
    X, y = sample_dataset(rng, 300, 3, null_count=2)
    return wi.drop_column(None, X.assign(constant=1.0), y, random_state=rng, n_jobs=1), 3


def run_permutation(rng, informative_count):
    X, y = sample_dataset(rng, 300, informative_count, null_count=20)
    training_set = sample_dataset(rng, 300, informative_count, null_count=20)
    network = wi.Network.from_weights([np.linalg.lstsq(*training_set, rcond=None)[0]])
    return wi.permutation(network, X, y, random_state=rng), informative_count


def run_conditional(rng, dependence, row_count=1000, noise_kind="homoscedastic"):
    """The model takes half of one term from a redundant feature with a correlation of 0.9."""
    a, b, weak, target_noise, feature_noise = rng.normal(size=(5, row_count))
    weak, compute_term = 0.6 * a + 0.8 * weak, DEPENDENCE_FUNCTIONS[dependence]
    noise_scale = np.abs(a) if noise_kind == "heteroscedastic" else 1
    redundant = 0.9 * compute_term(a, b) + 0.44 * feature_noise * noise_scale
    if noise_kind == "binned":
        redundant = np.digitize(redundant, [-0.8, 0, 0.8]) * 0.85 - 1.3

    def predict(X):
        return X[:, 0] + X[:, 1] + 0.2 * X[:, 2] + (compute_term(X[:, 0], X[:, 1]) + X[:, 3]) / 2

    y = a + b + 0.2 * weak + compute_term(a, b) + target_noise
    return wi.conditional(predict, np.c_[a, b, weak, redundant], y, random_state=rng), 3


CASES = {
    "permutation, 3 informative of 23": partial(run_permutation, informative_count=3),
    "permutation, 20 null": partial(run_permutation, informative_count=0),
    "study, 3 informative of 9": run_study,
    "study, classification": partial(run_study, is_classification=True),
    "study, 6 null": partial(run_study, informative_count=0),
    "study, 6 null, no probe": partial(run_study, informative_count=0, probes=0),
    **{f"study, {cv} folds, no probe": partial(run_study, cv=cv, probes=0) for cv in (2, 3, 10)},
    **{
        f"conditional, {name} dependence": partial(run_conditional, dependence=name)
        for name in DEPENDENCE_FUNCTIONS
    },
    "conditional, linear, 200 rows": partial(run_conditional, dependence="linear", row_count=200),
    "conditional, square, 5,000 rows": partial(
        run_conditional, dependence="square", row_count=5000
    ),
    **{
        f"conditional, linear, {kind}": partial(
            run_conditional, dependence="linear", noise_kind=kind
        )
        for kind in ("heteroscedastic", "binned")
    },
    "drop_column, 3 informative of 6": run_drop_column,
}


class ErrorRates(NamedTuple):
    false_positive_rate: float
    false_discovery_rate: float
    power: float  # for the weak feature


def simulate_case(name, trial_count):
    rng, rates = np.random.default_rng([*name.encode()]), []
    for _ in range(trial_count):
        result, informative_count = CASES[name](rng)
        false_positive_rate = np.mean(result.p_values[informative_count:] < 0.05)
        false_discovery_rate = result.matters[informative_count:].sum() / max(
            result.matters.sum(), 1
        )
        is_detected = result.matters[informative_count - 1] if informative_count else np.nan
        rates.append([false_positive_rate, false_discovery_rate, is_detected])
    return ErrorRates(*np.mean(rates, axis=0))


def main():
    results = run_simulations(simulate_case, CASES, __doc__, 300)
    print("| Case | False positives | False discovery rate | Power, weak feature |")
    print("|---|--:|--:|--:|")
    for name, rates in results:
        print(f"| {name} |", *("|" if np.isnan(rate) else f"{rate:.1%} |" for rate in rates))


if __name__ == "__main__":
    main()
