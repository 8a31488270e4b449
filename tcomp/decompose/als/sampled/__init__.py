"""ALS on fibres drawn by their leverage scores: CP-ARLS-LEV, of Larsen and Kolda."""
