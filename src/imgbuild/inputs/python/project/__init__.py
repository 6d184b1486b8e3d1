"""Reads a Python project's metadata from its files, without running its code."""
