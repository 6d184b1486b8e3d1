"""The limits of a request."""

TIMEOUT_SECONDS = 600
MAX_TOKENS = 4096
