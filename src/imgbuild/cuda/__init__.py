"""CUDA architectures, and the binaries that hold device code.

Standard library only, and for Python 3.10: the gates run these same files inside an image.
"""
