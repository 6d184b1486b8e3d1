"""The base image, and what it already holds."""
