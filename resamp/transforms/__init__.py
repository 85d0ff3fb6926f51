"""Reads grids, flows, matrices and registration transforms, and turns them into a warp's points."""
