import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from study_fixtures import (
    get_significant_features,
    get_summary_sentences,
    make_quadratic_frame,
    run_permutation_study,
)
from support import add_noise, raises_code

import weighin as wi
from weighin.training.cross_fit import CrossFit

FRAME = make_quadratic_frame()


def test_study_detects_relevant_features_and_is_deterministic():
    frame = FRAME.copy()
    report = wi.study(frame, "Y")
    result = report["permutation"]
    assert get_significant_features(report) == {"a", "b"}
    assert result.features == ("a", "b", "c", "random")
    assert report["garson"].by_model.shape == (4, 5)
    np.testing.assert_allclose(result.by_model.mean(axis=1), result.values)
    assert report["olden"].values[0] > 0
    assert report == wi.study(frame, "y", n_jobs=1)
    pd.testing.assert_frame_equal(frame, FRAME)
    X = wi.add_probes(frame.drop(columns="y"))
    assert np.corrcoef(report.models[0].predict(X), frame.y)[0, 1] > 0.95
    assert wi.permutation(report.models[0], X, frame.y).ranking[0] == "a"


def test_study_runs_each_requested_method():
    methods = [
        *("permutation", "conditional", "sage", "drop_column", "sensitivity"),
        *("integrated_gradients", "garson", "gedeon", "olden"),
    ]
    report = wi.study(FRAME, "y", methods=[*methods, "effects"], hidden=8, cv=3)
    assert list(report) == methods
    assert all("a" in report[method].ranking[:2] for method in report)
    assert report.effects["b"].values.argmin() not in (0, 19)


def test_feature_that_is_constant_within_each_fold_is_significant():
    period = np.arange(300) // 30 % 2
    report = run_permutation_study(
        FRAME.assign(period=period, y=FRAME.y + 4 * period), cv=KFold(10)
    )
    assert "period" in get_significant_features(report)


def test_summary_describes_a_maximum_and_a_decrease():
    a, b = np.random.default_rng(0).uniform(0, 10, (2, 200))
    X = pd.DataFrame({"a": a, "b": b})
    report = wi.study(X.assign(y=add_noise(-((a - 5) ** 2) - b)), "y")
    a_sentence, b_sentence = get_summary_sentences(report)[1:3]
    assert a_sentence.index("rises") < a_sentence.index("then falls")
    assert b_sentence.startswith("As b increases from 0.")
    assert "falls" in b_sentence
    curve = report.what_ifs["b"]
    fixed_X = wi.add_probes(X).assign(b=curve.grid[3])
    expected = np.mean([model.predict(fixed_X) for model in report.models])
    assert curve.values[3, 0] == pytest.approx(expected, abs=0.1)


def test_segments_do_not_change_the_verdicts():
    frame = FRAME.assign(half=np.where(FRAME.index % 2, "odd", "even"))
    report = run_permutation_study(frame, by="half", hidden=4)
    expected = run_permutation_study(frame, hidden=4)["permutation"].verdict_p_values
    assert set(report["permutation"].segments) == {"even", "odd"}
    np.testing.assert_array_equal(report["permutation"].verdict_p_values, expected)


@pytest.mark.parametrize(
    ("options", "code", "option_name"),
    [
        ({"methods": "garson", "by": "c"}, "unsupported_option", "by"),
        ({"methods": "sensitivity", "n_repeats": 3}, "unsupported_option", "n_repeats"),
        ({"estimator": Ridge(), "hidden": 4}, "unsupported_option", "hidden"),
        ({"estimator": Ridge(), "activation": "tanh"}, "unsupported_option", "activation"),
        ({"event": "c", "scoring": "r2"}, "unsupported_option", "scoring"),
        ({"event": "c", "sample_weight": "b"}, "unsupported_option", "sample_weight"),
        ({"target": ["y", "c"], "task": "classification"}, "unsupported_option", "task"),
        ({"groups": "b", "time": "c"}, "groups_and_time", "time"),
        ({"features": ["a", "y"]}, "target_in_features", "features"),
    ],
)
def test_inapplicable_option_raises_before_training(monkeypatch, options, code, option_name):
    monkeypatch.setattr(CrossFit, "models", property(lambda _: pytest.fail("training started")))
    with raises_code(code, option_name):
        wi.study(FRAME, **({"target": "y"} | options))


def test_n_repeats_applies_to_the_permutation_that_precedes_effects():
    report = wi.study(FRAME, "y", methods="effects", n_repeats=3, hidden=())
    assert report.settings["n_repeats"] == 3
