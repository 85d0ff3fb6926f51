"""Lazy arrays computed tile by tile, within a memory budget."""
