"""What is decided for each model between two sweeps."""
