"""Conversion to and from other libraries' images. A library is imported only when it is needed.

Each module has ``to_raster`` for that library's object, and ``from_raster`` for the way back.
"""
