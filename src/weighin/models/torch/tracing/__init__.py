"""Converts a PyTorch module to a `Network`."""
