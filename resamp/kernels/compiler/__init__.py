"""Compiling kernels, and the types and intrinsics that they are written with."""
