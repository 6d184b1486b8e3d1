"""CUDA architectures and fat binaries.

Standard library only, and for Python 3.10: the gates run these same files inside an image.
"""
