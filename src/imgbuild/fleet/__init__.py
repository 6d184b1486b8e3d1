"""Images on other engines: copying, tagging, status and cluster gates."""
