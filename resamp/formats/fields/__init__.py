"""Metadata that several formats share: EXIF, XMP, private fields and side files."""
