"""Frozen results, with their plots, report sections and file formats."""
