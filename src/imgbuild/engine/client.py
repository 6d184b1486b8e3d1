"""One Docker engine. Its jobs are in `transport`, `images` and `containers`."""

from imgbuild.engine.containers import Containers
from imgbuild.engine.images import Images


class Engine(Images, Containers):
    """A Docker engine, on this machine or on a node."""
