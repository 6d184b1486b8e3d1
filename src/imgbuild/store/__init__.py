"""Files by hash, and the archives that carry them elsewhere."""
