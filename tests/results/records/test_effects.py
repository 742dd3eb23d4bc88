import numpy as np
import pytest
from result_fixtures import make_linear_problem, make_segmented_problem

import weighin as wi


def test_effects_implement_mapping():
    model, X, _ = make_linear_problem()
    effects = wi.effects(model, X)
    assert list(effects) == list(X)
    assert "positive" in effects
    assert "other" not in effects
    assert dict(effects)["negative"].feature == "negative"
    assert list(effects.to_frame()) == ["feature", "at", "line", "effect", "low", "high"]


def test_to_frame_has_segment_column():
    model, X, _ = make_segmented_problem(400)
    frame = wi.effects(model, X, features=["a"], by="site").to_frame()
    slope_by_segment = {
        label: np.polyfit(rows["at"], rows["effect"], 1)[0]
        for label, rows in frame.groupby("segment", sort=False)
    }
    assert list(slope_by_segment) == ["(all)", 0, 1]
    assert slope_by_segment == pytest.approx({"(all)": 1, 0: 0, 1: 2}, abs=0.25)
