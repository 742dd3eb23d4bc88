"""Converts an ONNX graph to a `Network`."""
