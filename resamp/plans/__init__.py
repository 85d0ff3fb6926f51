"""Plans: an operation worked out once for a whole array, then run on any region of it."""
