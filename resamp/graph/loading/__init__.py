"""Reading and checking an ONNX model, and lowering it to our own nodes."""
