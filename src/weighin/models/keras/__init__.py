"""The adapter for Keras 3 models, on any Keras back end."""
