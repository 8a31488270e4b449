"""Differentiation. It adds ordinary contractions to a graph, which are planned together with those that it had."""
