"""What `tcomp.torch` and `tcomp.jax` share. Nothing here imports either library."""
