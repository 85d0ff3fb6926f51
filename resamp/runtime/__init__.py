"""Running kernels: their cache, loading and calling them, and threads and processes."""
