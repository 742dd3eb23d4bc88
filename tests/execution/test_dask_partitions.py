import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import import_framework, make_linear_network, sample_normal

import weighin as wi

dd = import_framework("dask.dataframe")


def test_missing_text_reaches_the_model_as_nan():
    plans = np.random.default_rng(0).choice(np.array(["basic", "plus", np.nan], object), 2000)
    X = pd.DataFrame({"plan": plans})
    y = 3.0 * X["plan"].isna()
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge(1e-6)).fit(X, y)
    result = wi.permutation(model, dd.from_pandas(X.assign(y=y), npartitions=2), "y")
    assert result.baseline < 1e-6
    assert result.values[0] == pytest.approx(2 * y.var(), rel=0.1)


@pytest.mark.parametrize(
    ("common", "rare", "is_feature"),
    [
        ("north", "south", False),
        ("north", None, False),
        (pd.Timestamp("2024-01-05"), pd.Timestamp("2024-03-05"), False),
        (1, 2, True),
    ],
)
def test_label_that_is_absent_from_the_sample_has_a_segment(common, rare, is_feature, monkeypatch):
    monkeypatch.setattr("weighin.execution.dask_partitions._SAMPLE_ROW_COUNT_BOUNDS", (20, 20))
    frame = pd.DataFrame(sample_normal(3000, 2), columns=["a", "y"])
    frame["region"] = [rare if 1000 <= index < 1005 else common for index in range(len(frame))]
    model = make_linear_network(1, 0) if is_feature else Ridge().fit(frame[["a"]], frame["a"])
    expected = wi.permutation(model, frame.drop(columns="y"), frame["y"], by="region")
    actual = wi.permutation(model, dd.from_pandas(frame, npartitions=3), "y", by="region")
    assert list(actual.segments) == list(expected.segments)
    for label, segment in expected.segments.items():
        assert actual.segments[label].baseline == pytest.approx(segment.baseline)
