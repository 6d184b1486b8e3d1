"""The GPU that gates use: how a container gets it, and whether the machine has room."""
