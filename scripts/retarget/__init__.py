"""Checks the compiler wrapper's retargeting on a real GPU. See docs/retarget.md."""
