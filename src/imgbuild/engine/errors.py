"""Engine errors that callers can catch without importing the SDK."""

from imgbuild.core.errors import MissingResource


class Unreachable(MissingResource):
    """The engine does not answer."""


class Frozen(Unreachable):
    """The engine or builder has been silent for the whole limit."""

    def __init__(self, subject: str, seconds: float) -> None:
        super().__init__(
            f"{subject} is not reachable: it timed out after {seconds:g} s of silence",
            "Check that its machine is up, and has free memory. "
            "If it is only slow, raise IMGBUILD_NETWORK_TIMEOUT.",
        )
        self.subject = subject
        self.seconds = seconds


class Stalled(MissingResource):
    """A transfer stands still, although the engine answers."""


class Refused(MissingResource):
    """The engine answered with an error."""


class NotFound(Refused):
    """There is no such image, container or file."""


class InvalidRequest(Refused):
    """The engine cannot parse a name or an option."""


class Conflict(Refused):
    """The image or container is in use, or is being removed."""


BY_STATUS: dict[int | None, type[Refused]] = {400: InvalidRequest, 404: NotFound, 409: Conflict}
