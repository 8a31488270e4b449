"""The commands that fit models."""
