"""Images on other engines: copying them there, and saying and changing what each one runs."""
