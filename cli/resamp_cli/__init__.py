"""The resamp command line."""
