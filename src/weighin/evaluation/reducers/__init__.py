"""Reductions from perturbed predictions to statistics, written on the array API."""
