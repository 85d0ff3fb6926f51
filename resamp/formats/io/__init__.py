"""Reading and writing bytes: atomic outputs, and raw or compressed arrays."""
