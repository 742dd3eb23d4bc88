"""Read tables and models from files."""
