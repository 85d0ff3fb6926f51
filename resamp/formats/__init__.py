"""Reading and writing files: a module or package for each format, and what they share."""
