"""Chooses the versions of Python packages with uv, and finds their files."""
