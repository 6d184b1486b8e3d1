"""Checks retargeting on a real GPU. See docs/reference/performance.md."""
