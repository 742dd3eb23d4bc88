"""Per-row options in combination with Dask frames."""

import numpy as np
import pandas as pd
from support import add_noise, import_framework, make_linear_network, sample_normal

import weighin as wi

ROW_COUNT = 3000
FRAME = pd.DataFrame(sample_normal(ROW_COUNT, 2), columns=["a", "b"])
FRAME["flag"] = np.arange(ROW_COUNT) % 2.0


def predict_by_position(X):
    flag, a, b = np.asarray(X).T
    return a * (1 + 3 * flag) + b


def test_dask_segments_follow_reordered_columns():
    dd = import_framework("dask.dataframe")
    options = {"feature_names": ["flag", "a", "b"], "by": "flag"}
    y = add_noise(predict_by_position(FRAME[options["feature_names"]]))
    dask_frame = dd.from_pandas(FRAME.assign(y=y), npartitions=2)
    result = wi.permutation(predict_by_position, dask_frame, "y", **options)
    expected = wi.permutation(predict_by_position, FRAME, y, **options)
    assert list(result.segments) == [0, 1]
    for label, segment in expected.segments.items():
        np.testing.assert_allclose(result.segments[label].values, segment.values, rtol=0.1)


def test_dask_column_can_be_both_time_and_segment_label():
    dd = import_framework("dask.dataframe")
    dates = pd.date_range("2020-01-01", periods=ROW_COUNT, freq="h")
    frame = FRAME.assign(y=add_noise(FRAME["a"].to_numpy()), date=dates)
    dask_frame = dd.from_pandas(frame, npartitions=2)
    result = wi.permutation(make_linear_network(1, 0, 0), dask_frame, "y", time="date", by="date")
    assert result.features == ("a", "b", "flag")
    assert list(result.segments) == [f"2020-0{month}" for month in range(1, 6)]
