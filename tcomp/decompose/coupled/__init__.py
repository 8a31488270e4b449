"""CP models of several tensors that share factors."""
