"""Finds the repositories that a tree's CMake would clone, by reading it and never running it."""
