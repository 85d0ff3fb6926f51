"""The kernels that sample an array at arbitrary points, for GridSample and for warps.

Points are taken a block at a time, in two steps. A *locate* kernel finds each point's *window*, the
box of inputs that its filter reads, and their weights. A *blend* kernel then sums the windows, once
for each channel. ``sample.sample`` has the loop that calls both, and ``plan_sample`` plans it.

Axes are listed x first. ``g`` is a point's coordinate as it is given, and a *position* is that
coordinate as a fractional index into the array. As in ``kernels.resize``, a function that returns
an ``Entry`` is a kernel's factory, which plans name in a string.
"""
