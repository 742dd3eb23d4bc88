"""The `weighin` command-line interface."""
