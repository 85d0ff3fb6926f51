"""Other libraries' resize conventions, as ONNX attributes and rules for what those cannot say."""
