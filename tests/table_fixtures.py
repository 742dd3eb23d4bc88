"""A reference table, and helpers that read it back from its serialized variants."""

import numpy as np
import pandas as pd

from weighin.io.tables.column_types import infer_column_types
from weighin.io.tables.reading import read_table

_rng = np.random.default_rng(0)
REFERENCE_FRAME = pd.DataFrame(
    {
        "city": _rng.choice(["Zürich", "São Paulo", "Kraków, old town"], 40),
        "price": _rng.uniform(500, 3_000_000, 40).round(2),
        "rooms": _rng.integers(1, 9, 40).astype(float),
        "change": _rng.normal(size=40).round(2),
    }
)
REFERENCE_CSV = REFERENCE_FRAME.to_csv(index=False)
HEADER_LINE, *DATA_LINES = REFERENCE_CSV.splitlines()


def join_lines(*lines):
    return "\n".join(lines) + "\n"


def write_table(directory, content):
    path = directory / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_typed_frame(source):
    table = read_table(source)
    return infer_column_types(table, table.column_names)[0].reset_index(drop=True)


def parse_content(directory, content):
    return read_typed_frame(write_table(directory, content))


def assert_same_values(frame, expected=REFERENCE_FRAME):
    pd.testing.assert_frame_equal(frame, expected, check_dtype=False, check_column_type=False)
