"""The separable, nearest and label kernels of a resize, and their planners."""
