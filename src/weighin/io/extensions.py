"""File extensions that the command checks before it imports any reader."""

TEXT_EXTENSIONS = (".csv", ".tsv", ".txt")
WEIGHT_TABLE_EXTENSIONS = (*TEXT_EXTENSIONS, ".xlsx", ".xls", ".ods")
