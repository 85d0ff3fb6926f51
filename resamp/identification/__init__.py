"""Which convention made a result from an input?"""
