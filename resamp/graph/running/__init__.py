"""Executing a loaded graph."""
