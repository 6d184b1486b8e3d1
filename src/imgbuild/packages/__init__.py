"""The base image, and apt and Python packages: resolved, locked by hash, and stored."""
