"""PARAFAC2, for slices whose rows do not correspond."""
