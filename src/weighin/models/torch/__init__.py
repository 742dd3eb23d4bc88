"""The adapter for PyTorch modules and exported programs."""
