"""The repositories and files that a source's CMake would download."""
