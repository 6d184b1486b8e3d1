"""Runs the gates, keeps their receipts, and writes the tags that depend on them."""
