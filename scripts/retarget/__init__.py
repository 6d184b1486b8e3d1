"""Checks build/retarget.sh on a real GPU. See docs/retarget.md."""
