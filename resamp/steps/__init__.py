"""The steps that an image can take, each a frozen dataclass, and how options become steps."""
