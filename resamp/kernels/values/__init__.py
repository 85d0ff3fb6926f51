"""The kernels that change, rearrange or summarise values without filtering them."""
