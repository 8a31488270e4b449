"""ALS with the tensor and the factors on a GPU. The loop is the CPU's; only these steps differ."""
