"""Medical formats, and what they share."""
