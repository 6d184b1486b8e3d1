"""Files that a release gives by URL or path."""
