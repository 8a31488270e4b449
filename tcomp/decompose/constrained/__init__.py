"""Least squares with constraints on each mode, fixed modes or biases."""
