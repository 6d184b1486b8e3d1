"""`scripts/rehearse --serve`: vLLM's CPU back end is built, serves a model, and gets a tag."""
