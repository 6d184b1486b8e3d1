"""Published wheels whose libraries a build takes. docs/explanation/caching.md has the rule."""
