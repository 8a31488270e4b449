"""The dense half of an ALS sweep, which turns the MTTKRP of a mode into its new factor."""
