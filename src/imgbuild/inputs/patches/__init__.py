"""Idempotent patches: a patch that is already in the tree is detected and not applied again."""
