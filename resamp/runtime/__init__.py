"""Running compiled kernels: the CPU, the cache of object code, records and threads."""
