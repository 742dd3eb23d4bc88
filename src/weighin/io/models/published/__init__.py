"""Build networks from weights that are published as tables, or saved by MATLAB or R."""
