"""Other libraries' conventions: ONNX attributes, and what a library does that they cannot say."""
