"""The package's version, which the build also reads from here."""

VERSION = "0.3.0"
