"""Checks build/lib/compiler/retarget.sh on a real GPU. See docs/retarget.md."""
