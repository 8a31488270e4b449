"""Tucker decomposition."""
