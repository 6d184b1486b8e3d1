"""The example package of a new workspace."""
