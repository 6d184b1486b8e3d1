"""Idempotent patches: each is tested for being there already before it is applied."""
