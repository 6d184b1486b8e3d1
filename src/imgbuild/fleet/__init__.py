"""Images on other engines: copying, tagging and status."""
