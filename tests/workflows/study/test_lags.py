import numpy as np
import pandas as pd
from study_fixtures import get_features_by_verdict, get_training_median, run_permutation_study
from support import add_noise, has_note, raises_code, sample_normal

from weighin.workflows.study.lags import add_lagged_features


def test_lags_identify_the_variable_and_the_delay_within_each_group():
    rain = sample_normal(40, 12)
    flow = add_noise(np.roll(rain, 3, axis=1))
    site, day = np.indices(rain.shape).reshape(2, -1)
    frame = pd.DataFrame({"site": site, "day": day, "rain": rain.ravel(), "flow": flow.ravel()})
    report = run_permutation_study(
        frame.sample(frac=1, random_state=0), "flow", lags=4, groups="site"
    )
    assert get_features_by_verdict(report, "yes") == {"rain[t-3]"}
    assert report["permutation"].rows == 40 * 8
    assert report.settings["quality"]["model"] > 0.85


def test_skipped_days_are_missing_and_steps_next_to_a_fold_are_purged():
    rain, days = sample_normal(400, 1)[:, 0], pd.date_range("2020-01-01", periods=400)
    frame = pd.DataFrame({"day": days, "rain": rain, "flow": add_noise(np.roll(rain, 2), 0.01)})
    frame = frame.drop(index=[100, 250])
    report = run_permutation_study(frame, "flow", lags=2, drop="day", hidden=())
    assert has_note(report, "missing_values_imputed", "rain[t-1], rain[t-2]")
    lag_count, held_out_count = 2, 80
    training_rain = frame.rain[lag_count:][held_out_count + lag_count :]
    assert len(training_rain) == 396 - held_out_count - lag_count
    assert get_training_median(report.models[0], 0) == training_rain.median()


def test_lags_do_not_cross_the_series_of_a_panel():
    firm, year = np.indices((3, 60)).reshape(2, -1)
    spending = sample_normal(3, 60)
    frame = pd.DataFrame({"firm": np.array(list("abc"))[firm], "year": 1950 + year})
    y = add_noise(np.roll(spending, 1, axis=1).ravel())
    report = run_permutation_study(frame.assign(spending=spending.ravel(), y=y), lags=2)
    assert report["permutation"].rows == 3 * 58
    assert report.verdicts["spending[t-1]"] == "yes"


def test_lag_is_one_row_if_time_steps_are_irregular():
    X = pd.DataFrame({"rain": [1.0, 2.0, 3.0, 4.0]})
    lagged = add_lagged_features(X, 1, pd.Series([0, 1, 5, 20]), None)
    np.testing.assert_array_equal(lagged.X["rain[t-1]"], [np.nan, 1, 2, 3])
    assert lagged.has_full_history.tolist() == [False, True, True, True]


def test_duplicate_or_missing_times_raise():
    X = pd.DataFrame({"rain": [1.0, 2.0, 3.0]})
    with raises_code("duplicate_times", "groups"):
        add_lagged_features(X, 1, pd.Series([0, 1, 1]), None)
    with raises_code("missing_times"):
        add_lagged_features(X, 1, pd.Series([0, 1, np.nan]), None)
