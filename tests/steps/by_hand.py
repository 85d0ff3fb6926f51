"""Steps in a few lines of NumPy."""

import numpy as np


def centred(x, height, width, fill):
    for axis, size in enumerate((height, width)):
        excess = x.shape[axis] - size
        if excess >= 0:
            x = x.take(range(excess // 2, excess // 2 + size), axis)
        else:
            margins = [(0, 0)] * x.ndim
            margins[axis] = -excess // 2, -excess - -excess // 2
            x = np.pad(x, margins, constant_values=fill)
    return x
