"""Accumulators, confidence intervals, hypothesis tests and conditional distributions."""
