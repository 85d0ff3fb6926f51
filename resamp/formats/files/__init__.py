"""Finding a path's format, opening inputs, and deciding where outputs go."""
