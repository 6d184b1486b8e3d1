"""Checks of a release as a whole, which belong to no kind of input."""
