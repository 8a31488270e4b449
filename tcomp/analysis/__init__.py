"""Judging CP models, and choosing among them."""
