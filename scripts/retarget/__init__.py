"""Checks build/lib/retarget.sh on a real GPU. See docs/retarget.md."""
