"""Every option of the commands and the methods: its type, its default and its help, once.

Nothing here imports NumPy at start-up, since ``--help`` is made from these declarations.
"""
