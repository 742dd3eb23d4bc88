import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_poisson_deviance
from study_fixtures import (
    get_features_by_verdict,
    get_significant_features,
    make_quadratic_frame,
    run_permutation_study,
)
from support import add_noise, has_note, raises_code, sample_normal

import weighin as wi
from benchmarks import datasets

FRAME = make_quadratic_frame()


@pytest.mark.parametrize(
    ("name", "transform", "task", "outcome"),
    [
        ("score", lambda y: y.round().clip(-2, 3), "regression", "values"),
        ("class", lambda y: np.digitize(y, [0, 2]), "multiclass", "classes"),
        ("y", lambda y: 5.0 * (y > 0), "binary", "classes"),
        ("y", lambda y: y > 0, "binary", "classes"),
        ("y", lambda y: pd.cut(y, 3, labels=list("lmh")), "multiclass", "classes"),
        ("y", lambda y: y / 1000 + 1e9, "regression", "values"),
    ],
)
def test_task_is_inferred_from_the_target(name, transform, task, outcome):
    report = run_permutation_study(
        FRAME.drop(columns="y").assign(**{name: transform(FRAME.y)}), name
    )
    assert (report.settings["task"], report.settings["outcome"]) == (task, outcome)
    assert "a" in get_significant_features(report)


def test_several_targets_are_predicted_jointly_and_are_not_features(run_command, tmp_path):
    X = pd.DataFrame(sample_normal(300, 3), columns=["p", "q", "r"])
    frame = X.assign(a=add_noise(1000 * X.p, 300), b=np.where(add_noise(X.q) > 0, "hi", "lo"))
    table_path, report_path = tmp_path / "table.csv", tmp_path / "report.json"
    frame.to_csv(table_path, index=False)
    arguments = table_path, "--target", "a", "--target", "b", "--out", report_path
    assert run_command(*arguments)[0] == 0
    assert wi.load(report_path).verdicts == {"p": "yes", "q": "yes", "r": "no"}
    run_command(*arguments, "--feature-group", "both=p,q", "--activation", "tanh")
    report = wi.load(report_path)
    assert report.verdicts == {"both": "yes", "r": "no"}
    assert report.settings["training"].startswith("tanh")


def test_counts_use_poisson_deviance_and_have_positive_predictions():
    frame = datasets.make_overdispersed_counts(np.random.default_rng(0))
    report = run_permutation_study(frame)
    result = report["permutation"]
    assert has_note(report, "count_task")
    assert (result.score, report.settings["outcome"]) == ("Poisson deviance", "counts")
    expected_baseline = mean_poisson_deviance(frame.y, [frame.y.mean()] * 300)
    assert result.constant_baseline == pytest.approx(expected_baseline)
    assert get_features_by_verdict(report, "yes") == {"signal0", "signal1"}
    assert report.models[0].predict(wi.add_probes(frame.drop(columns="y"))).min() > 0


def test_negative_count_raises():
    with raises_code("negative_count", "'y'"):
        wi.study(FRAME, "y", task="counts")
