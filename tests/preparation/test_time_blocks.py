"""Time blocks on Dask partitions, whose boundaries come from the sample."""

import numpy as np
import pandas as pd
import pytest
from support import add_noise, import_framework, make_linear_network, raises_code, sample_normal

import weighin as wi
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_context

dd = import_framework("dask.dataframe")

ROW_COUNT = 30_000  # more than the sample
MODEL = make_linear_network(2, -1, 0)
FRAME = pd.DataFrame(sample_normal(ROW_COUNT, 3)).add_prefix("x")
Y = add_noise(MODEL.predict(FRAME.to_numpy()))[:, 0]
DATES = pd.Series(pd.date_range("2020-01-01", periods=ROW_COUNT, freq="h"))
TIMESTAMPS = {
    "integers": pd.Series(np.arange(ROW_COUNT) // 7),
    "dates": DATES,
    "dates with time zone": DATES.dt.tz_localize("UTC"),
    "text": DATES.dt.strftime("%Y-%m-%d"),
}


def make_dask_frame(timestamps):
    return dd.from_pandas(FRAME.assign(y=Y, t=timestamps), npartitions=4)


@pytest.mark.parametrize("name", TIMESTAMPS)
def test_time_block_has_same_sampling_unit_on_every_partition(name):
    timestamps = TIMESTAMPS[name]
    context = prepare_context(MODEL, make_dask_frame(timestamps), "y", Options(time="t"))
    units = np.empty(ROW_COUNT, int)
    for partition_index in range(3):
        rows = np.arange(partition_index, ROW_COUNT, 3)
        columns = {"X": FRAME.iloc[rows], "y": Y[rows], "time": timestamps.iloc[rows].to_frame()}
        batch = context.executor.create_partition_executor(columns, partition_index).rows
        np.testing.assert_array_equal(batch.groups, batch.sampling_units)
        units[rows[batch.row_indices - len(context.sample.table)]] = batch.sampling_units
    sample_rows = pd.Index(FRAME["x0"]).get_indexer(context.sample.get_column(0))
    np.testing.assert_array_equal(context.sample.sampling_units, units[sample_rows])
    assert (np.diff(units) >= 0).all()
    assert (pd.Series(units).groupby(timestamps).nunique() == 1).all()
    np.testing.assert_allclose(np.bincount(units), np.full(20, ROW_COUNT / 20), rtol=0.1)


def test_dask_result_with_time_matches_in_memory_result():
    result = wi.permutation(MODEL, make_dask_frame(DATES), "y", time="t")
    expected = wi.permutation(MODEL, FRAME, Y, time=DATES)
    assert result.features == expected.features
    assert ((expected.low <= result.values) & (result.values <= expected.high)).all()
    np.testing.assert_allclose(result.standard_errors, expected.standard_errors, rtol=0.3)


def test_missing_timestamp_outside_sample_is_rejected():
    timestamps = pd.Series(np.arange(ROW_COUNT, dtype=float))
    context = prepare_context(MODEL, make_dask_frame(timestamps), "y", Options(time="t"))
    timestamps[~timestamps.isin(context.options.time["t"])] = np.nan
    with raises_code("missing_timestamps"):
        wi.permutation(MODEL, make_dask_frame(timestamps), "y", time="t")
