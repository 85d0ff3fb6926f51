"""The steps of a pipeline, each a frozen dataclass, and the code that builds them from options."""
