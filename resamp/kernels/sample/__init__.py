"""The kernels that sample an array at arbitrary points."""
