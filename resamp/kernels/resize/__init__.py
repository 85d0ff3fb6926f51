"""The separable, nearest and label kernels of a resize, and their planners.

An array is seen as planes of rows of pixels. A *tap* is one input that an output reads, with its
weight, and a *real* is a number of the type in which sums are made. A planner (``plan_*``) is
compiled too: it tabulates the taps, chooses among the kernels, and writes the record that they
read. It does so in an *arena*, a block of memory that its caller lends it.

A function that returns an ``Entry`` is a kernel's factory. Plans name it in a string, as
"module.function", and give its options by position.
"""
