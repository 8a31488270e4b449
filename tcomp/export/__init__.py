"""Programs compiled ahead of time: made general, written to a folder with a C interface, and fitted to operands."""
