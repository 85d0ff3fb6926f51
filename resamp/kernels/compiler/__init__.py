"""The compiler of kernels, and the types and intrinsics that kernels are written with."""
