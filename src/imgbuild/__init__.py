"""Reproducible, gated container images.

The supported surface is the command line and the file formats. Every module of this package is
private and may change in any release.
"""

__all__: list[str] = []
__version__ = "0.3.0"
