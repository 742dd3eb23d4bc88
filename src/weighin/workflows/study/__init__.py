"""The `study` workflow: from a raw table to cross-fitted models and a verdict per feature."""
