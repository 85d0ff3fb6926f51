"""The public functions and classes. ``resamp`` hands them out, importing each on first use."""
