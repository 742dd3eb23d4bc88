"""Adapters for scikit-learn estimators, and for objects that follow their interface."""
