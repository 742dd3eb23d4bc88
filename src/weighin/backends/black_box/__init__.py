"""The back end that calls a model in its own framework."""
