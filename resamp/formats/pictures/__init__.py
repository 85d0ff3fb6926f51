"""Picture formats, and what they share."""
