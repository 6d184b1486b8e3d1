"""The only code that talks to Docker.

It uses the `docker` command alone, so that builds, containers and tags reach the same endpoint
and honour the same contexts, ssh settings and credentials as the user's shell.
"""
