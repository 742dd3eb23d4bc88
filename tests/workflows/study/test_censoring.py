import numpy as np
from study_fixtures import get_features_by_verdict, get_summary_sentences
from support import raises_code

import weighin as wi
from benchmarks import datasets

FRAME = datasets.make_censored_times(np.random.default_rng(0)).rename(columns={"y": "time"})
RECODED_FRAME = FRAME.assign(event=FRAME.event + 1)


def test_censored_time_without_the_event_option_raises():
    with raises_code("possibly_censored_target", "event='event'"):
        wi.study(FRAME, "time", features=["signal0"])


def test_unconventional_event_coding_requires_a_valid_event_value():
    with raises_code("ambiguous_event_value", "event='event=2'"):
        wi.study(RECODED_FRAME, "time", event="event")
    with raises_code("unknown_event_value", 3):
        wi.study(RECODED_FRAME, "time", event="event=3")


def test_survival_study_uses_cox_loss_and_reports_concordance():
    report = wi.study(RECODED_FRAME, "time", event="event=2")
    assert get_features_by_verdict(report, "yes") == {"signal0", "signal1"}
    assert (report["permutation"].score, report.settings["outcome"]) == ("Cox loss", "times")
    assert report.settings["quality"]["score"] == "concordance"
    assert 0.68 < report.settings["quality"]["model"] < 0.8
    assert "relative hazard rises" in " ".join(get_summary_sentences(report))
