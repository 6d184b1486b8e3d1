"""From a release and its lock to a Dockerfile. Pure: no git, no engine, no network."""
