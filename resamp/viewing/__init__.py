"""``view``: an 8-bit picture of any image, for a person to look at.

``scene`` and ``layout`` decide from the headers what is shown, and where. ``drawing`` makes the
picture: ``layers`` resamples planes or ``projections`` onto the panels, ``colours`` turns values
into colours, and ``annotations`` adds the text. ``step`` makes all that a step of a pipeline.
"""
