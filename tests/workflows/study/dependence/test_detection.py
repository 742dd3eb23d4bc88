from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng
from study_fixtures import get_features_by_verdict, make_quadratic_frame, run_permutation_study
from support import add_noise, has_note, sample_normal

import weighin as wi
from benchmarks import datasets
from weighin.workflows.study.dependence.detection import detect_dependence
from weighin.workflows.study.dependence.structure import FoldStrategy

FOLDS_BY_NOTE_CODE = {
    "repeated_measures": "by group",
    "time_series": "contiguous in time",
    "spatial_autocorrelation": "by block of the map",
}


def make_large_spatial_frame():
    return datasets.make_spatial_fields(default_rng(0), 0.03, row_count=5000, noise_std=0.3)


def make_independent_frames():
    X = pd.DataFrame(sample_normal(240, 3), columns=["a", "b", "c"])
    nonlinear = X.assign(b=X.a**2 + X.b / 4, y=add_noise(np.sin(3 * X.a.to_numpy()) + X.c))
    grid = pd.DataFrame(product(range(9), range(9), range(3)), columns=["a", "b", "c"])
    months, towns = default_rng(0).integers(1, 13, 240), default_rng(0).integers(10, size=240)
    return {
        "sorted_by_feature": nonlinear.sort_values("a"),
        "sorted_by_target": nonlinear.sort_values("y"),
        "factorial_design": grid.assign(y=add_noise(((grid.a - 4) * (grid.b - 4)).to_numpy() / 4)),
        "seasonal_effect": X.assign(
            m=months, a=np.sin(months / 2) + X.a / 5, y=add_noise(np.cos(months / 2))
        ),
        "category_effect": X.assign(
            town=np.array(list("abcdefghij"))[towns], a=X.a + towns % 3, y=add_noise(1.0 * towns)
        ),
        "coordinate_names": X.rename(columns={"a": "x", "b": "lat"}).assign(
            y=add_noise((X.a * X.b).to_numpy())
        ),
    }


@pytest.mark.parametrize(
    ("frame", "note_code"),
    [
        (datasets.make_repeated_measures(default_rng(0)), "repeated_measures"),
        (
            datasets.make_repeated_measures(default_rng(0), 100, 4, has_id=False, is_shuffled=True),
            "repeated_measures",
        ),
        (datasets.make_autoregressive_series(default_rng(0), 1.0), "time_series"),
        (
            datasets.make_autoregressive_series(default_rng(0), 0.9, has_calendar=True),
            "time_series",
        ),
        (datasets.make_spatial_fields(default_rng(2), 0.25), "spatial_autocorrelation"),
        (
            datasets.make_spatial_fields(default_rng(0), 0.2, coordinate_names=("p", "q")),
            "spatial_autocorrelation",
        ),
    ],
)
def test_dependent_rows_are_detected_and_cause_no_false_positives(frame, note_code):
    report = run_permutation_study(frame)
    assert report.settings["folds"] == FOLDS_BY_NOTE_CODE[note_code]
    assert has_note(report, note_code)
    assert [n for n in get_features_by_verdict(report, "yes", "shared") if "null" in n] == []
    assert run_permutation_study(frame, groups=False, time=False).settings["folds"] == "random"


def test_large_spatial_data_has_random_folds_and_no_false_positives():
    report = run_permutation_study(make_large_spatial_frame())
    assert report.settings["folds"] == "random"
    assert has_note(report, "spatial_autocorrelation", "easting", "northing")
    assert get_features_by_verdict(report, "yes", "shared") - {"easting", "northing"} == {"signal0"}


def test_large_spatial_data_with_duplicate_rows_has_spatial_folds():
    frame = make_large_spatial_frame()
    rows = np.r_[np.arange(5000), np.arange(100)]
    X, y = frame.drop(columns="y").iloc[rows], frame[["y"]].to_numpy()[rows]
    structure = detect_dependence(X, X, y, rows, detect_groups=True, detect_time=True)
    assert structure.fold_strategy == FoldStrategy.SPATIAL_BLOCKS
    assert not structure.is_large_spatial


@pytest.mark.parametrize("case", list(make_independent_frames()))
def test_independent_rows_have_random_folds(case):
    report = wi.study(make_independent_frames()[case], "y", methods="garson", hidden=())
    assert report.settings["folds"] == "random"


def test_rows_sorted_by_date_have_time_block_folds():
    frame = make_quadratic_frame().assign(day=pd.date_range("2020-01-01", periods=300))
    assert run_permutation_study(frame, drop=["day"]).settings["folds"] == "contiguous in time"
    assert run_permutation_study(frame, time=False).settings["folds"] == "random"


def test_declared_time_column_gives_time_block_folds():
    report = run_permutation_study(make_quadratic_frame(), time="c")
    assert report.settings["folds"] == "contiguous in time"
