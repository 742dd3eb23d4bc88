import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import raises_code
from table_fixtures import read_typed_frame

from weighin.io.tables.reading import read_table


def test_value_labels_apply_only_if_every_value_has_one(tmp_path):
    frame = pd.DataFrame({"region": [4, 1, 2, 3], "income": [-9, 120, 340, 560]})
    labels = {"region": {1: "West", 2: "East", 3: "Other", 4: "Other"}, "income": {-9: "Refused"}}
    frame.to_stata(tmp_path / "survey.dta", write_index=False, value_labels=labels)
    parsed = read_typed_frame(tmp_path / "survey.dta")
    assert parsed.income.tolist() == [-9, 120, 340, 560]
    assert parsed.region.tolist() == ["Other (4)", "West", "East", "Other (3)"]
    assert list(parsed.region.cat.categories) == ["West", "East", "Other (3)", "Other (4)"]


@pytest.mark.parametrize("extension", [".dta", ".sav"])
def test_statistical_files_keep_text_dates_and_missing_values(extension, tmp_path):
    import pyreadstat

    days = pd.to_datetime(["2024-01-31", None, "2024-03-01"])
    frame = pd.DataFrame({"region": ["NA", "", "Na"], "day": days, "code": [1, np.nan, 2]})
    write_file = getattr(pyreadstat, f"write_{extension[1:]}")
    path = tmp_path / f"survey{extension}"
    write_file(frame, path, variable_value_labels={"code": {1: "yes", 2: "no"}})
    parsed = read_typed_frame(path)
    assert parsed.iloc[1].isna().all()
    assert parsed.iloc[0].tolist() == ["NA", days[0], "yes"]


def test_binary_column_keeps_distinct_values(tmp_path):
    pd.DataFrame({"digest": [b"\xff\x00", b"\xfe\x00", None]}).to_parquet(tmp_path / "t.parquet")
    digest = read_typed_frame(tmp_path / "t.parquet").digest
    assert (digest.nunique(), digest.isna().sum()) == (2, 1)


@pytest.mark.parametrize(
    ("batch_count", "column_count", "code"), [(101, 1, "too_many_rows"), (90, 30, "too_many_cells")]
)
def test_feather_size_is_checked_before_decompression(
    batch_count, column_count, code, tmp_path, monkeypatch
):
    batch = pa.table({f"x{index}": np.zeros(100_000, bool) for index in range(column_count)})
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(tmp_path / "t.feather", batch.schema, options=options) as writer:
        for _ in range(batch_count):
            writer.write_table(batch)
    monkeypatch.setattr(pd, "read_feather", lambda path: pytest.fail("the file was decompressed"))
    with raises_code(code):
        read_table(tmp_path / "t.feather")
