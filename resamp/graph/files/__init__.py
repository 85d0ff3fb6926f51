"""A model's inputs and outputs as files."""
