import numpy as np
import pytest
from result_fixtures import parse_table_rows

import weighin as wi


def make_result(values, baseline, constant_baseline, **fields):
    values = np.array(values)
    return wi.Importance(
        "permutation",
        ("a", "b"),
        values,
        low=values - 0.1,
        high=values + 0.1,
        shuffled=baseline - values,
        matters=values > 0,
        baseline=baseline,
        constant_baseline=constant_baseline,
        score="ROC AUC",
        higher_is_better=True,
        rows=1,
        **fields,
    )


@pytest.mark.parametrize("is_segment", [False, True])
def test_undefined_result_prints_plots_saves_and_loads(is_segment, tmp_path):
    result = make_result([np.nan, np.nan], np.nan, np.nan)
    if is_segment:
        segments = {"p": make_result([0.3, 0.2], 0.9, 0.5), "q": result}
        result = make_result([0.3, 0.2], 0.9, np.nan, segments=segments, by="site")
    else:
        assert "ROC AUC is undefined on 1 row." in repr(result)
        assert set(parse_table_rows(repr(result))["a"]) == {"n/a"}
    assert "nan" not in repr(result)
    assert result.plot().get_xlabel().startswith("decrease in ROC AUC")
    for extension in ("html", "md", "tex", "xlsx", "csv", "json"):
        result.save(tmp_path / f"result.{extension}")
    assert wi.load(tmp_path / "result.json") == result
