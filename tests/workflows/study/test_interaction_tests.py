import numpy as np
import pandas as pd
import pytest
from support import PROJECT_ROOT, add_noise, sample_normal

import weighin as wi


def test_spurious_interaction_in_a_small_design_is_not_reported():
    assert wi.study(PROJECT_ROOT / "examples/removal.csv", "Removal (%)").interactions is None


def test_only_the_true_interaction_is_significant():
    X = pd.DataFrame(sample_normal(150, 3), columns=["a", "b", "c"])
    report = wi.study(X.assign(y=add_noise(X.a * X.b + X.c)), "y")
    assert report.interactions.matters.tolist() == [True, False, False]


@pytest.mark.parametrize("is_classification", [False, True])
def test_interaction_is_tested_on_the_weighted_rows(is_classification):
    X = pd.DataFrame(sample_normal(300, 3), columns=["a", "b", "c"])
    y = add_noise(X.a * X.b + X.c)
    # The rows without weight have the opposite interaction, which cancels it over all rows.
    frame = pd.concat([X.assign(y=y), X.assign(a=-X.a, y=y)], ignore_index=True)
    report = wi.study(
        frame.assign(y=frame.y > 0) if is_classification else frame,
        "y",
        sample_weight=np.repeat([1.0, 0.0], 300),
        groups=False,
        methods="interactions",
    )
    result = report.interactions
    assert [set(result.pairs[index]) for index in np.flatnonzero(result.matters)] == [{"a", "b"}]
