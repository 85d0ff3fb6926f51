"""Planning a list of steps, and computing lazy arrays tile by tile within a memory budget.

A block is a part of a result that is handed to a consumer, such as a writer. A tile is a part of a
block that is small enough to compute at once. A band is a part of a tile that fits in the CPU's
cache. An allowance is the number of bytes that a piece of work may hold.
"""
