"""Learned format selection, after SpTFS (Sun and others, SC 2020). Only `select="learned"` and the CLI import it."""

FORMATS = ("csf", "coo", "hicoo", "tiled")
