"""Reads and writes ONNX models. These modules need the `onnx` extra."""
