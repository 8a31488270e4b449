"""The front end: source text and einsum subscripts become checked statements with explicit sums."""
