"""The meaning of model outputs, and the metrics that score them."""
