"""Read the file formats that declare column types, after checking their size in the metadata."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import pandas as pd

from weighin.io.tables.limits import check_file_size, check_table_shape


def read_typed_file(path: Path) -> pd.DataFrame:
    """Read a file with one of `TYPED_EXTENSIONS`. A named index becomes a column."""
    check_file_size(str(path), path.stat().st_size)
    frame = _READERS[path.suffix.lower()](path)
    index_names = [name for name in frame.index.names if name is not None and name not in frame]
    return frame.reset_index(index_names) if index_names else frame


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    metadata = parquet.read_metadata(path)
    check_table_shape(metadata.num_rows, metadata.num_columns)
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    check_file_size(f"{path}, uncompressed,", sum(group.total_byte_size for group in row_groups))
    return pd.read_parquet(path)


def _read_feather(path: Path) -> pd.DataFrame:
    from pyarrow import dataset

    source = dataset.dataset(path, format="feather")
    check_table_shape(source.count_rows(), len(source.schema))  # reads only the batch headers
    return pd.read_feather(path)


def _read_statistical_file(reader_name: str, path: Path) -> pd.DataFrame:
    """Read a Stata, SPSS or SAS file with the pyreadstat function `reader_name`."""
    import pyreadstat

    read_file = getattr(pyreadstat, reader_name)
    _, metadata = read_file(path, metadataonly=True)
    check_table_shape(metadata.number_rows or 0, metadata.number_columns)  # optional in the header
    frame, metadata = read_file(path, dates_as_pandas_datetime=True)
    frame = frame.replace("", None).infer_objects()  # these formats store missing text as ""
    for name, labels in metadata.variable_value_labels.items():
        frame[name] = _apply_value_labels(frame[name], labels)
    return frame


def _apply_value_labels(column: pd.Series, labels: Mapping[object, str]) -> pd.Series:
    """Return a categorical in the order of the codes, or `column` if a value has no label."""
    codes = sorted(column.dropna().unique())
    if not all(code in labels for code in codes):
        return column
    label_counts = Counter(labels[code] for code in codes)
    names = {
        code: labels[code] if label_counts[labels[code]] == 1 else f"{labels[code]} ({code})"
        for code in codes
    }
    return column.map(names).astype(pd.CategoricalDtype(list(names.values()), ordered=True))


_READERS: dict[str, Callable[[Path], pd.DataFrame]] = {
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".feather": _read_feather,
    ".arrow": _read_feather,
    ".dta": partial(_read_statistical_file, "read_dta"),
    ".sav": partial(_read_statistical_file, "read_sav"),
    ".zsav": partial(_read_statistical_file, "read_sav"),
    ".sas7bdat": partial(_read_statistical_file, "read_sas7bdat"),
    ".xpt": partial(_read_statistical_file, "read_xport"),
}
TYPED_EXTENSIONS = tuple(_READERS)
