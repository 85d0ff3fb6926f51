"""Loading, checking, running and writing ONNX models, and inferring their shapes."""
