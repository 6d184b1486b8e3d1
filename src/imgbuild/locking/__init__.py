"""Resolves a release and its previous lock into a new lock, with errors and warnings."""
