"""Reads CMake files without running them. It only predicts, and the compile checks it."""
