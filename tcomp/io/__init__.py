"""Tensors, models and tables to and from files. `files.py` lists the formats; each has a module of its own."""
