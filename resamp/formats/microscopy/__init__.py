"""Microscopy formats, and what they share."""
