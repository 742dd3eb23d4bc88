"""Converts a Keras model to a `Network`."""
