import numpy as np
from study_fixtures import get_note_codes, make_quadratic_frame, run_permutation_study
from support import has_note

from weighin.workflows.study.leakage import detect_target_leakage

FRAME = make_quadratic_frame()


def test_multiple_of_the_target_is_reported():
    report = run_permutation_study(FRAME.assign(copy=FRAME.y * 3))
    assert has_note(report, "target_leakage", "copy")


def test_summands_of_the_target_are_reported():
    report = run_permutation_study(FRAME.assign(y=FRAME.a + FRAME.c))
    assert has_note(report, "target_leakage_by_sum", "a, c")


def test_column_that_is_observed_for_one_class_is_reported():
    y = (FRAME.y > 1).rename("died")
    X = FRAME[["c"]].assign(autopsy=FRAME.b.where(y & (np.arange(300) % 2 == 0)))
    (warning,) = detect_target_leakage(X, y, is_classification=True)
    assert (warning.code, warning.kind) == ("target_leakage_by_missingness", "warning")
    assert "autopsy" in warning


def test_strong_feature_is_not_reported():
    assert not any("leakage" in code for code in get_note_codes(run_permutation_study(FRAME)))
