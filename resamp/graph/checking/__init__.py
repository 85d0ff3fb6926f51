"""Comparing a run with stored outputs, or with another runtime."""
