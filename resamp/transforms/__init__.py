"""Where each output point comes from: grids, flows, matrices and registration transforms."""
