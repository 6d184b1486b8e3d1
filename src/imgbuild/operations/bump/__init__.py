"""`bump`: moves the pin of one source, and all that must move with it."""
