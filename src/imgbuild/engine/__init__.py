"""The only code that talks to Docker.

The Docker SDK makes the calls that return data. The `docker` command builds, runs, pulls, pushes,
saves and loads, and also carries the SDK's connection, so both reach the same engine.
"""
