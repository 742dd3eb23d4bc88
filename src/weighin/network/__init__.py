"""A framework-independent representation of feed-forward networks as NumPy arrays."""
