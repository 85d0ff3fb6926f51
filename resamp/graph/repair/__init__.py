"""Changing a model: rewriting nodes on which runtimes disagree, or adding a preparation."""
