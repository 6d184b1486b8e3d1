"""A release's sources, from their pins to the trees that are built."""
