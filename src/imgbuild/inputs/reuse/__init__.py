"""Published wheels whose libraries a build takes. docs/reuse.md has the rule."""
