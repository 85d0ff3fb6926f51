"""The operators applied to images: what the axes, the geometry and the values mean is kept.

A job reads no pixels that it can leave for later. Its result is an image with lazy data, which a
writer pulls block by block.
"""
