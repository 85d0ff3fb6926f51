"""The Numba kernels. All but ``cpu`` and ``records`` are imported only to compile.

A kernel is a factory: given the target CPU and a few options, it returns a function marked with
``@entry``. Kernels work on raw pointers and tables that a plan has checked, and know nothing of
ONNX's attributes.
"""
