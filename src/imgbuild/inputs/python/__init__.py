"""Python packages: those of the indexes, and the projects that sources become."""
