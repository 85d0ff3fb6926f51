"""Exporting an image's steps as a small ONNX model that other runtimes run as we do."""
