"""Jobs as small ONNX models that other runtimes run as we do."""
