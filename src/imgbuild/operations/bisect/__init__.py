"""Finds the change between two releases that makes a test fail."""
