"""Other libraries' images, in and out. A library is imported only when it is asked for.

Each module has ``to_raster`` for that library's object, and ``from_raster`` for the way back.
"""
