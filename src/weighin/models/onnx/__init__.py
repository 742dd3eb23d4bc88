"""The adapter for ONNX models."""
