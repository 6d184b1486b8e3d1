"""Turns pins into the trees that are built: fetch, merge, add submodules, patch and split."""
