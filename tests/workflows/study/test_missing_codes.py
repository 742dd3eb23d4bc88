import numpy as np
import pandas as pd
import pytest
from study_fixtures import run_permutation_study
from support import raises_code

TIERS = np.random.default_rng(0).permutation(np.repeat(np.arange(5), 20))
FRAME = pd.DataFrame({"seats": TIERS + np.random.default_rng(1).uniform(size=100)})


@pytest.mark.parametrize(
    ("levels", "code"), [([9, 19, 29, 49, 99], 99), (["EU", "US", "JP", "CN", "NA"], "NA")]
)
def test_suspected_code_in_target_requires_a_declaration(levels, code, tmp_path):
    path = tmp_path / "plans.csv"
    FRAME.assign(y=np.array(levels)[TIERS]).to_csv(path, index=False)
    with raises_code("ambiguous_missing_value", f"na_values={code!r}", "20 rows"):
        run_permutation_study(path)
    row_counts = [
        run_permutation_study(path, na_values=values, cv=2, hidden=4)["permutation"].rows
        for values in ([], code)
    ]
    assert row_counts == [100, 80]
