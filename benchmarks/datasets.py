"""Simulated research datasets.

Columns named `signal<i>` affect the target `y`, and `null<i>` do not. A column named `redundant` is
a noisy function of the signal columns, and is conditionally independent of `y`.
"""

from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit


def build_frame(y, signal_columns, null_columns, **other_columns):
    columns = {f"signal{index}": column for index, column in enumerate(signal_columns)}
    columns |= {f"null{index}": column for index, column in enumerate(null_columns)}
    return pd.DataFrame(other_columns | columns | {"y": y})


def make_independent_rows(
    rng, row_count=300, is_classification=False, coefficients=(1.5, 1.0, 0.25), null_count=6
):
    signal_columns = rng.normal(size=(len(coefficients), row_count))
    signal = np.array(coefficients) @ signal_columns
    if is_classification:
        y = rng.random(row_count) < expit(1.5 * signal)
    else:
        y = signal + rng.normal(size=row_count)
    return build_frame(y, signal_columns, rng.normal(size=(null_count, row_count)))


def make_linear_redundancy(rng, correlation, row_count=300):
    frame = make_independent_rows(rng, row_count, null_count=0)
    noise = (1 - correlation**2) ** 0.5 * rng.normal(size=row_count)
    return frame.assign(redundant=correlation * frame.signal0 + noise)


def make_nonlinear_redundancy(rng, compute_term, row_count=600):
    a, b, c, target_noise, feature_noise = rng.normal(size=(5, row_count))
    term = compute_term(a, b, c)
    term = term / term.std()
    redundant = 0.9 * term + 0.44 * feature_noise
    return build_frame(a + b + c + term + target_noise, [a, b, c], [], redundant=redundant)


def make_repeated_measures(rng, subject_count=30, visit_count=10, has_id=True, is_shuffled=False):
    subjects = np.repeat(np.arange(subject_count), visit_count)
    traits = rng.normal([[170], [75], [50]], 10, (3, subject_count))[:, subjects].round(int(has_id))
    dose = rng.normal(size=len(subjects))
    time_varying = rng.normal(size=subject_count)[subjects] + rng.normal(size=len(subjects)) / 2
    y = 0.4 * dose + 1.5 * rng.normal(size=subject_count)[subjects] + rng.normal(size=len(subjects))
    identifiers = {"tag": [f"A{subject}" for subject in subjects]} if has_id else {}
    frame = build_frame(y, [dose], [*traits, time_varying], **identifiers)
    return frame.sample(frac=1, random_state=rng) if is_shuffled else frame


def make_autoregressive_series(rng, autocorrelation, row_count=300, has_calendar=False):
    series = lfilter([1], [1, -autocorrelation], rng.normal(size=(6, row_count + 50)))[:, 50:]
    frame = build_frame(0.5 * series[0] + series[1], series[:1], series[2:])
    if not has_calendar:
        return frame
    dates = pd.date_range("2001-03-01", periods=row_count)
    frame = frame.assign(Year=dates.year, Month=dates.month, Day=dates.day)
    return frame.sample(frac=1, random_state=rng)


def make_smooth_series(rng, row_count=300):
    times = np.linspace(0, 1, row_count)[:, None]
    trends = [
        np.cos(times * rng.normal(0, 8, 20) + 7 * rng.random(20)).sum(axis=1) / 3 for _ in range(5)
    ]
    y, *null_columns = trends + 0.15 * rng.normal(size=(5, row_count))
    signal = rng.normal(size=row_count)
    return build_frame(y + 0.1 * signal, [signal], null_columns)


def make_spatial_fields(
    rng, length_scale, row_count=400, coordinate_names=("easting", "northing"), noise_std=0.1
):
    points = rng.random((row_count, 2))

    def sample_field():
        features = np.cos(points @ rng.normal(size=(2, 50)) / length_scale + 7 * rng.random(50))
        return features.sum(axis=1) / 5 + noise_std * rng.normal(size=row_count)

    signal = rng.normal(size=row_count)
    y = sample_field() + 0.2 * signal + 0.3 * rng.normal(size=row_count)
    coordinates = dict(zip(coordinate_names, points.T, strict=True))
    return build_frame(y, [signal], [sample_field() for _ in range(4)], **coordinates)


def make_box_behnken_design(rng, factor_count, center_count):
    factor_pairs = list(combinations(range(factor_count), 2))
    runs = np.zeros((4 * len(factor_pairs) + center_count, factor_count))
    settings = product(factor_pairs, product((-1, 1), repeat=2))
    for run, (factor_pair, signs) in zip(runs, settings, strict=False):
        run[list(factor_pair)] = signs
    quadratic, *linear, weak, null = rng.permutation(runs).T
    y = 5 * quadratic - 4 * quadratic * quadratic + 3 * np.sum(linear, axis=0) + 1.5 * weak
    return build_frame(y + rng.normal(size=len(runs)), [quadratic, *linear, weak], [null])


def make_outliers(rng, row_count=1000):
    frame = make_independent_rows(rng, row_count, coefficients=(2.0, 0.3, 0.2))
    frame.loc[:1, "signal0"], frame.loc[:1, "y"] = 9, -60
    return frame


def make_gene_expression(rng, row_count=60, gene_count=2000):
    y = np.arange(row_count) % 2
    signal_columns = rng.normal(size=(10, row_count)) + 1.5 * y
    return build_frame(y, signal_columns, rng.normal(size=(gene_count - 10, row_count)))


def make_rare_events(rng, row_count=1500):
    signal = rng.normal(size=row_count)
    y = rng.random(row_count) < expit(signal - 4.6)
    return build_frame(y, [signal], rng.normal(size=(5, row_count)))


def make_overdispersed_counts(rng, row_count=300):
    signals = rng.normal(size=(2, row_count))
    y = rng.poisson(np.exp(0.7 * signals[0] + 0.25 * signals[1]) * rng.gamma(4, 0.25, row_count))
    return build_frame(y, signals, rng.normal(size=(4, row_count)))


def make_censored_times(rng, row_count=300):
    signals = rng.normal(size=(2, row_count))
    event_times = rng.exponential(np.exp(-signals[0] - 0.35 * signals[1]))
    censoring_times = rng.exponential(1, row_count)
    y, null_columns = np.minimum(event_times, censoring_times), rng.normal(size=(4, row_count))
    return build_frame(y, signals, null_columns, event=event_times < censoring_times)
