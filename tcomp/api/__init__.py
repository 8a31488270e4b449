"""The driver, and the functions that users call."""
