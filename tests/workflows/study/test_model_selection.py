import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold
from study_fixtures import (
    get_features_by_verdict,
    get_note_codes,
    get_significant_features,
    get_training_median,
    make_quadratic_frame,
    run_permutation_study,
)
from support import add_noise, has_note, sample_normal

import weighin as wi
from benchmarks import datasets

FRAME = make_quadratic_frame()
LINEAR_BASELINE_CODES = {"linear_baseline_selected", "linear_baseline_better"}


def test_encoder_is_fitted_on_the_training_folds_only():
    report = run_permutation_study(FRAME, cv=KFold(3))
    assert get_training_median(report.models[0], 0) == FRAME.a[100:].median()


def test_study_accepts_sklearn_estimators():
    assert wi.study(FRAME, "y", estimator=Ridge())["olden"].ranking[0] == "a"
    labeled = FRAME.assign(y=np.where(FRAME.y > 1, "hi", "lo"))
    assert "a" in get_significant_features(wi.study(labeled, "y", estimator=LogisticRegression()))


def test_network_learns_a_sparse_signal_among_many_columns():
    X = pd.DataFrame(sample_normal(600, 100)).add_prefix("x")
    report = run_permutation_study(X.assign(y=add_noise((X.x0 + X.x1**2).to_numpy())))
    assert report.settings["quality"]["model"] > 0.8
    assert set(report["permutation"].ranking[:2]) == {"x0", "x1"}


def test_note_reports_a_better_linear_baseline():
    linear_frame = FRAME.assign(y=add_noise(FRAME.a.to_numpy(), 1))[:80]
    assert get_note_codes(run_permutation_study(linear_frame)) & LINEAR_BASELINE_CODES
    assert not get_note_codes(run_permutation_study(FRAME)) & LINEAR_BASELINE_CODES


def test_network_beats_the_constant_baseline_on_rare_events():
    frame = datasets.make_rare_events(np.random.default_rng(0))
    result = run_permutation_study(frame)["permutation"]
    assert result.baseline < result.constant_baseline


def test_network_learns_a_dose_that_spans_orders_of_magnitude():
    dose = 10 ** np.random.default_rng(0).uniform(-2, 2, 300)
    report = wi.study(
        pd.DataFrame({"dose": dose, "y": add_noise(np.tanh(np.log10(dose)), 0.1)}), "y"
    )
    assert report.settings["quality"]["model"] > 0.96
    assert not any("leakage" in code for code in get_note_codes(report))


def test_outliers_are_reported_and_do_not_affect_the_verdicts():
    report = run_permutation_study(datasets.make_outliers(np.random.default_rng(0)))
    assert get_features_by_verdict(report, "yes") >= {"signal0", "signal1", "signal2"}
    assert has_note(report, "outliers", "rows 1, 2 ")
    assert report["permutation"].ranking[0] == "signal0"
