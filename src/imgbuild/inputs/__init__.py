"""Everything that enters a build, in a folder for each kind: locked, fetched and described."""
