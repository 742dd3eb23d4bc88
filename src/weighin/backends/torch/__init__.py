"""Evaluation of PyTorch models on an accelerator."""
