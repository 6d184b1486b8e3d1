"""Engine errors that callers can catch without importing the SDK."""

from imgbuild.core.errors import MissingResource


class Unreachable(MissingResource):
    """The engine does not answer."""


class Refused(MissingResource):
    """The engine answered with an error."""


class NotFound(Refused):
    """There is no such image, container or file."""


class InvalidRequest(Refused):
    """The engine cannot parse a name or an option."""


class Conflict(Refused):
    """The image or container is in use, or is being removed."""


BY_STATUS: dict[int | None, type[Refused]] = {400: InvalidRequest, 404: NotFound, 409: Conflict}
