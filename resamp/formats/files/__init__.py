"""From a path to its format: opening inputs, and placing outputs."""
