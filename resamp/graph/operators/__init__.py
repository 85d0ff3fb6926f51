"""The ONNX operators that run on NumPy."""
