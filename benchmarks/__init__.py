"""The measurements in docs/. Run them from the repository root with `python -m`."""
