"""The one declaration of each option of the commands and methods: its type, default and help.

Nothing here imports NumPy at start-up, since ``--help`` is made from these declarations.

Each ``parse_…`` function takes the option's name, for its error messages, and what the user gave,
either as a flag's text or as a Python value.
"""
