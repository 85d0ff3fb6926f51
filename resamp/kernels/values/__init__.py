"""The kernels that change values and layouts without filtering."""
