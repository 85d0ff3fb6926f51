"""Unrounded float64 results of the fixed workloads, fast enough for their sizes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from peers import Array, Workload


def cubic(t: Array, a: float) -> Array:
    t = np.abs(t)
    near = ((a + 2) * t - (a + 3)) * t * t + 1
    far = ((a * t - 5 * a) * t + 8 * a) * t - 4 * a
    return np.where(t <= 1, near, np.where(t < 2, far, 0.0))


def axis_matrix(n: int, m: int, attrs: Mapping[str, Any]) -> Array:
    """Dense (m, n) weights for one axis, half_pixel coordinates."""
    centre = (np.arange(m) + 0.5) * n / m - 0.5
    dense = np.zeros((m, n))
    if attrs["mode"] == "nearest":
        dense[np.arange(m), np.clip(np.ceil(centre - 0.5), 0, n - 1).astype(int)] = 1
        return dense
    s = min(m / n, 1.0) if attrs.get("antialias") else 1.0
    reach = int(np.ceil((2 if attrs["mode"] == "cubic" else 1) / s))
    idx = np.floor(centre).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    t = (idx - centre[:, None]) * s
    if attrs["mode"] == "cubic":
        w = cubic(t, attrs.get("cubic_coeff_a", -0.75))
    else:
        w = np.maximum(1 - np.abs(t), 0)
    if attrs.get("exclude_outside"):
        w = w * ((idx >= 0) & (idx < n))
    w /= w.sum(1, keepdims=True)
    np.add.at(dense, (np.arange(m)[:, None], np.clip(idx, 0, n - 1)), w)
    return dense


def reference(w: Workload) -> Array:
    """Unrounded float64 result (GridSample: zeros padding, align_corners=0)."""
    y = w.x.astype(np.float64)
    if w.op == "Clip":
        return np.clip(y, w.inputs["min"], w.inputs["max"])
    if w.op == "Resize":
        for ax, (n, m) in enumerate(zip(w.x.shape, w.out_shape, strict=True)):
            if n != m:
                y = np.moveaxis(y, ax, 0)
                mat = scipy.sparse.csr_array(axis_matrix(n, m, w.attrs))
                y = np.moveaxis((mat @ y.reshape(n, -1)).reshape(m, *y.shape[1:]), 0, ax)
        if w.x.dtype.kind == "u":
            y = np.clip(y, 0, np.iinfo(w.x.dtype).max)
        return y
    is_cubic = w.attrs["mode"] == "cubic"
    axes = []
    for k, n in enumerate(y.shape[2:]):
        p = ((w.inputs["grid"][0, ..., -1 - k].astype(np.float64) + 1) * n - 1) / 2
        taps = []
        for off in range(-1, 3) if is_cubic else range(2):
            i = np.floor(p).astype(int) + off
            wt = cubic(p - i, -0.75) if is_cubic else 1 - np.abs(p - i)
            stride = int(np.prod(y.shape[3 + k :]))
            taps.append((np.clip(i, 0, n - 1) * stride, wt * ((i >= 0) & (i < n))))
        axes.append(taps)
    flat, out = y.reshape(y.shape[1], -1), np.zeros(w.out_shape)
    for combo in itertools.product(*axes):
        term = flat[:, sum(i for i, _ in combo)]
        for _, wt in combo:
            term *= wt
        out[0] += term
    return out
