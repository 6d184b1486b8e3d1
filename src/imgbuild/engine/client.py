"""One Docker engine. Its jobs are in `transport`, `images` and `containers`."""

from imgbuild.engine.containers import Containers
from imgbuild.engine.images import Images
from imgbuild.engine.ownership import OWNER_LABEL
from imgbuild.engine.transport import INSTALL_DOCKER, last_line

__all__ = ["INSTALL_DOCKER", "OWNER_LABEL", "Engine", "last_line"]


class Engine(Images, Containers):
    """A Docker engine, on this machine or on a node."""
