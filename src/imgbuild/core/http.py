"""HTTP sessions that follow the policy of `retry`. This module is slow to import."""

from collections.abc import Mapping
from typing import Any, Self

import requests
import urllib3

from imgbuild.core import retry
from imgbuild.core.retry import Fault

_TOO_MANY_REQUESTS = 429
_SERVER_ERRORS = (500, 502, 503, 504)


def session() -> requests.Session:
    """Return a session that repeats a request until its answer starts, as far as the policy allows.

    A body that breaks off is the caller's to handle, since only it can resume one.
    """
    retries = _Retry(
        total=100,  # The policy ends the attempts long before.
        status_forcelist=(_TOO_MANY_REQUESTS, *_SERVER_ERRORS),
        raise_on_status=False,
    )
    new_session = requests.Session()
    for scheme in ("http://", "https://"):
        new_session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retries))
    return new_session


def fault_of_answer(status: int, headers: Mapping[str, str]) -> tuple[Fault | None, float]:
    """Return the fault behind an HTTP error, if it may pass, and the seconds to wait at least."""
    retry_after = retry.retry_after_in(f"Retry-After: {headers.get('Retry-After', '')}")
    if retry_after or status == _TOO_MANY_REQUESTS:
        return Fault.THROTTLED, retry_after
    return (Fault.SERVER_ERROR if status in _SERVER_ERRORS else None), 0


def fault_of_error(error: Exception) -> Fault:
    return retry.fault_in(str(error)) or Fault.UNREACHABLE


class _Retry(urllib3.Retry):
    """urllib3 repeats the request, and the policy says how often and after what wait."""

    RETRY_AFTER_STATUS_CODES = frozenset(range(400, 600))  # GitHub throttles with 403.

    def increment(self, *arguments: Any, **details: Any) -> Self:
        if response := details.get("response"):
            fault, retry_after = fault_of_answer(response.status, response.headers)
        else:
            fault, retry_after = fault_of_error(details["error"]), 0
        goes_on = fault and retry.wait(details["_pool"].host, fault, len(self.history), retry_after)
        # With no attempts left, urllib3 raises the error or returns the last answer.
        remaining = self if goes_on else self.new(total=0)
        return urllib3.Retry.increment(remaining, *arguments, **details)

    def sleep(self, response: object = None) -> None:
        """Do nothing. `increment` has waited, in a way that Ctrl-C can end in any thread."""
