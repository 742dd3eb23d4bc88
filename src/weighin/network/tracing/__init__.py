"""Builds a `Network` from the operations that a framework's tracer records."""
