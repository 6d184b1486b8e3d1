"""The only code that talks to Docker.

The Docker SDK makes the calls that return data. The `docker` command builds, runs and streams whole
images. It also carries the SDK's connection, so both reach the same engine.
"""
