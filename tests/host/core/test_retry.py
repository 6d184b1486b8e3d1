"""Which failures are tried again, after what waits, and with what advice."""

import errno
import os

import pytest

from imgbuild.core import disk, retry
from imgbuild.core.errors import MissingResource
from imgbuild.core.retry import Fault, Service
from imgbuild.engine.pull_and_push import registry_of


@pytest.mark.parametrize(
    ("output", "fault"),
    [
        ("toomanyrequests: You have reached your pull rate limit.", Fault.THROTTLED),
        ("The requested URL returned error: 429", Fault.THROTTLED),
        ("received unexpected HTTP status: 502 Bad Gateway", Fault.SERVER_ERROR),
        ("Failed to fetch http://a/InRelease  503  Service Unavailable", Fault.SERVER_ERROR),
        ("HTTP status server error (504 Gateway Timeout)", Fault.SERVER_ERROR),
        ("net/http: TLS handshake timeout", Fault.SILENT),
        ("unexpected EOF", Fault.CUT_SHORT),
        ("Failed to fetch: http://a:429/simple/pytest-timeout/", None),
        ("pull access denied for a, repository does not exist", None),
    ],
)
def test_a_fault_is_known_by_its_words(output, fault):
    assert retry.fault_in(output) is fault


@pytest.mark.parametrize(
    ("output", "seconds"),
    [
        ("HTTP/1.1 503\r\nRetry-After: 45\r\nServer: a", 45),
        ("toomanyrequests: retry-after: 1.5s, allowed: 44000/minute", 1.5),
        ("toomanyrequests: retry-after: 985.86µs, allowed: 44000/minute", 0),
        ("Retry-After: Wed, 21 Oct 2015 07:28:00 GMT", 0),
        ("Retry-After: soon", 0),
    ],
)
def test_retry_after_is_read(output, seconds):
    assert retry.retry_after_in(output) == seconds


def test_a_date_far_ahead_is_too_long_to_wait_for():
    assert retry.retry_after_in("Retry-After: Fri, 01 Jan 2100 00:00:00 GMT") > retry.LONGEST_WAIT


def test_retries_inside_retries_do_not_multiply(waits):
    def attempt():
        raise Service("a.example", "use a mirror").failure("it failed", Fault.SERVER_ERROR)

    with pytest.raises(MissingResource, match="it failed") as raised:
        retry.with_retries(lambda: retry.with_retries(attempt))
    assert waits == [0.5, 1]
    assert "a.example" in raised.value.advice and "use a mirror" in raised.value.advice


def test_docker_hub_is_named_with_how_to_raise_its_limit():
    advice = registry_of("nvidia/cuda:13").failure("", Fault.THROTTLED).advice
    assert "Docker Hub" in advice and "docker login" in advice


@pytest.mark.parametrize(
    ("number", "is_full"), [(errno.ENOSPC, True), (errno.EDQUOT, True), (errno.EIO, False)]
)
def test_a_full_disk_is_known_by_its_error(number, is_full):
    assert disk.is_full(OSError(number, os.strerror(number))) == is_full
