"""Where a model begins, and where a wasted component begins again."""
