"""CP decompositions, written as programs in the language."""
