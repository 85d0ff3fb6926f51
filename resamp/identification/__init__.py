"""Finding the resize convention that made a result from an input, for ``resamp identify``.

``pair`` brings the two images into one layout, and ``frames`` guesses any crop, flip or padding.
``candidates`` lists the conventions. ``search`` screens them on a few pixels (``sample``), and then
resizes with those that remain. ``ranking`` drives all this, and builds the ``report``.
"""
