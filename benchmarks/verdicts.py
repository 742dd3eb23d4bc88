"""Simulate the false positive rate of study's verdicts, and their power for the weakest feature.

    python -m benchmarks.verdicts [--trials 100] [SUBSTRING ...]

A redundant feature is associated with the target only through other features, so its verdict may be
"shared" but not "yes".
"""

from functools import partial

import numpy as np

import weighin as wi

from .datasets import (
    make_autoregressive_series,
    make_box_behnken_design,
    make_censored_times,
    make_gene_expression,
    make_independent_rows,
    make_linear_redundancy,
    make_nonlinear_redundancy,
    make_outliers,
    make_overdispersed_counts,
    make_rare_events,
    make_repeated_measures,
    make_smooth_series,
    make_spatial_fields,
)
from .simulations import run_simulations

CASES = {
    "Independent rows, 300": make_independent_rows,
    "Independent rows, two classes": partial(make_independent_rows, is_classification=True),
    "Independent rows, all features null": partial(make_independent_rows, coefficients=(0.0,)),
    "Redundant feature, correlation 0.65": partial(make_linear_redundancy, correlation=0.65),
    "Redundant feature, correlation 0.9": partial(make_linear_redundancy, correlation=0.9),
    "Redundant feature, correlation 0.9, 40 rows": partial(
        make_linear_redundancy, correlation=0.9, row_count=40
    ),
    "Redundant feature, sin(2ab)": partial(
        make_nonlinear_redundancy, compute_term=lambda a, b, c: np.sin(2 * a * b)
    ),
    "Redundant feature, abc": partial(
        make_nonlinear_redundancy, compute_term=lambda a, b, c: a * b * c
    ),
    "30 subjects with 10 visits each": make_repeated_measures,
    "12 subjects with 5 visits each": partial(
        make_repeated_measures, subject_count=12, visit_count=5
    ),
    "100 subjects with 4 visits, shuffled, no identifier": partial(
        make_repeated_measures, subject_count=100, visit_count=4, has_id=False, is_shuffled=True
    ),
    "AR(0.9) series, no date": partial(make_autoregressive_series, autocorrelation=0.9),
    "AR(0.9) series, 80 rows": partial(
        make_autoregressive_series, autocorrelation=0.9, row_count=80
    ),
    "AR(0.9) series, shuffled, year, month and day columns": partial(
        make_autoregressive_series, autocorrelation=0.9, has_calendar=True
    ),
    "Random walks": partial(make_autoregressive_series, autocorrelation=1.0),
    "Smooth series": make_smooth_series,
    "Smooth spatial fields": partial(make_spatial_fields, length_scale=0.25),
    "Short-range, noisy spatial fields": partial(
        make_spatial_fields, length_scale=0.08, noise_std=0.5
    ),
    "Smooth spatial fields, unnamed coordinates": partial(
        make_spatial_fields, length_scale=0.2, coordinate_names=("p", "q")
    ),
    "Short-range spatial fields, 5,000 rows": partial(
        make_spatial_fields, length_scale=0.03, row_count=5000, noise_std=0.3
    ),
    "Box-Behnken, 13 runs": partial(make_box_behnken_design, factor_count=3, center_count=1),
    "Box-Behnken, 17 runs": partial(make_box_behnken_design, factor_count=3, center_count=5),
    "Box-Behnken, 29 runs": partial(make_box_behnken_design, factor_count=4, center_count=5),
    "60 rows, 8 columns": partial(
        make_independent_rows, row_count=60, coefficients=(1.5, 1.0, 0.5), null_count=5
    ),
    "Two outliers in 1,000 rows": make_outliers,
    "60 rows of 500 genes, ten informative": partial(make_gene_expression, gene_count=500),
    "About 24 events in 1,500 rows": make_rare_events,
    "Overdispersed counts": make_overdispersed_counts,
    "Censored times": make_censored_times,
}


def evaluate_verdicts(frame, rng):
    """Return the fraction of false positives, and whether the weakest signal is detected."""
    event = "event" if "event" in frame else None
    report = wi.study(frame, "y", event=event, methods="garson", random_state=rng, n_jobs=1)
    verdicts = report.verdicts.items()
    false_positives = [verdict != "no" for name, verdict in verdicts if name.startswith("null")]
    false_positives += [verdict == "yes" for name, verdict in verdicts if name == "redundant"]
    weakest_verdict = [verdict for name, verdict in verdicts if name.startswith("signal")][-1]
    return np.mean(false_positives), weakest_verdict != "no"


def simulate_case(name, trial_count):
    rng = np.random.default_rng([2, *name.encode()])
    return np.mean([evaluate_verdicts(CASES[name](rng), rng) for _ in range(trial_count)], axis=0)


def main():
    results = run_simulations(simulate_case, CASES, __doc__, 100)
    print("| Dataset | False positives | Power, weakest feature |\n|---|--:|--:|")
    for name, (false_positive_rate, power) in results:
        power_cell = "|" if "all features null" in name else f"{power:.0%} |"
        print(f"| {name} | {false_positive_rate:.1%} |", power_cell, flush=True)


if __name__ == "__main__":
    main()
