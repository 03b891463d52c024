"""Linear algebra that is safe under vmap, and statistics of columns."""
