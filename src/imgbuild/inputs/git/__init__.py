"""Git repositories: fetching commits, checking their trees, and merging pull requests."""
