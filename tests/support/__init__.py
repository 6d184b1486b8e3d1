"""The real things that tests work with: repositories, an index, servers and engines."""
