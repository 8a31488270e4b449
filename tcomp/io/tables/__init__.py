"""Tables of events as labelled tensors. DuckDB reads the table; these modules say what its cells mean."""
