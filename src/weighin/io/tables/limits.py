"""Size limits for the tables that weighin reads and trains on."""

from weighin.core.errors import WeighinError

MAX_FILE_BYTES = 10**9
MAX_ROW_COUNT = 10_000_000
MAX_COLUMN_COUNT = 5000
MAX_CELL_COUNT = 250_000_000  # 2 GB as float64
MAX_CLASS_COUNT = 200


def check_file_size(source_name: str, byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise WeighinError(
            f"{source_name} is at least {byte_count / 1e9:.1f} GB; the limit is "
            f"{MAX_FILE_BYTES / 1e9:g} GB. Pass a random sample of its rows or, with a trained "
            "model, a directory of Parquet files.",
            code="file_too_large",
        )


def check_row_count(row_count: int) -> None:
    if row_count > MAX_ROW_COUNT:
        raise WeighinError(
            f"The table has {row_count:,} rows; the limit is {MAX_ROW_COUNT:,}. Pass a random "
            "sample of the rows.",
            code="too_many_rows",
        )


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise WeighinError(
            f"The table has {column_count:,} columns; the limit is {MAX_COLUMN_COUNT:,}. Select "
            "a subset of the columns, or transpose the table if its rows are variables.",
            code="too_many_columns",
        )


def check_table_shape(row_count: int, column_count: int) -> None:
    check_row_count(row_count)
    check_column_count(column_count)
    if row_count * column_count > MAX_CELL_COUNT:
        raise WeighinError(
            f"The table has {row_count:,} rows of {column_count:,} columns; the limit is "
            f"{MAX_CELL_COUNT:,} cells. Pass a random sample of the rows, or fewer columns.",
            code="too_many_cells",
        )
