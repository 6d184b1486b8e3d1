"""Release files, patch files and locks, and where they are found."""
