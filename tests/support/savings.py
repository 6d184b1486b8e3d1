"""A pytest plugin that spares each test the work that every other would do again.

Each test has an empty store, so imgbuild would start from nothing every time. An imgbuild that
runs as a process of its own (`ws.start`) gets none of these savings.
"""

import functools
import gc
import os
import socket

import jinja2
import pytest

from imgbuild.core.errors import MissingResource
from imgbuild.engine import resources, sdk, transport
from imgbuild.inputs.base import kind as base_kind
from imgbuild.store.store import Store
from support.selection import OUTSIDE
from support.workspace import UNBUILT_BASE

_compiled_templates = {}
_measurements = {}


def pytest_collection_finish():
    """Keep Python's garbage collector from walking all modules and tests again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def templates_are_compiled_once(monkeypatch):
    real = jinja2.Environment.compile

    def compile_once(environment, *arguments):
        if arguments not in _compiled_templates:
            _compiled_templates[arguments] = real(environment, *arguments)
        return _compiled_templates[arguments]

    monkeypatch.setattr(jinja2.Environment, "compile", compile_once)


@pytest.fixture(autouse=True)
def unbuilt_base_is_not_looked_up(request, monkeypatch):
    """It takes four runs of `docker` to learn that neither an engine nor a registry has it."""
    real = base_kind.check_platform

    def check_platform(base):
        if base.pin.reference == UNBUILT_BASE:
            raise MissingResource(f"cannot reach the registry of {UNBUILT_BASE}")
        return real(base)

    if not request.node.get_closest_marker("no_savings"):
        monkeypatch.setattr(base_kind, "check_platform", check_platform)


@pytest.fixture(autouse=True)
def main_engine_is_measured_once(request, monkeypatch):
    """Before a build, imgbuild starts a container to read the free memory and disk."""
    real = resources.measure

    @functools.wraps(real)
    def measure(builder, *arguments, **options):
        is_main = os.environ.get("DOCKER_HOST") == OUTSIDE.get("DOCKER_HOST")
        if not is_main or builder.name or builder.engine.host:
            return real(builder, *arguments, **options)
        key = tuple(argument for argument in arguments if isinstance(argument, str))
        if key not in _measurements:
            _measurements[key] = real(builder, *arguments, **options)
        return _measurements[key]

    if not request.node.get_closest_marker("no_savings"):
        monkeypatch.setattr(resources, "measure", measure)


@pytest.fixture(autouse=True)
def sockets_are_reached_directly(request, monkeypatch):
    """imgbuild starts `docker` once to learn an engine's URL, and once for each connection."""
    real_endpoint, real_dial = transport.Transport.endpoint.func, sdk._Connection._dial

    def endpoint(engine):
        path = _socket_of(engine.command, engine.env)
        return transport.Endpoint("default", f"unix://{path}") if path else real_endpoint(engine)

    def dial(connection):
        path = _socket_of(connection._client.command, connection._client.env)
        direct = socket.socket(socket.AF_UNIX)
        if path and direct.connect_ex(path) == 0:
            return direct
        direct.close()
        return real_dial(connection)  # So that a failure has Docker's own words.

    if not request.node.get_closest_marker("no_savings"):
        monkeypatch.setattr(transport.Transport.endpoint, "func", endpoint)
        monkeypatch.setattr(sdk._Connection, "_dial", dial)


def _socket_of(command, env):
    """None if `docker` would read a context, or use another transport."""
    url = command[1].removeprefix("--host=") if command[1:] else env.get("DOCKER_HOST", "")
    is_plain = url.startswith("unix://") and "DOCKER_CONTEXT" not in env
    return url.removeprefix("unix://") if is_plain else None


@pytest.fixture(autouse=True)
def published_wheels_are_read_once(request, isolated, tmp_path_factory):
    """What a wheel holds is kept under its hash, so all tests of the real index can share it."""
    if "real_index" in request.fixturenames:
        folder = tmp_path_factory.getbasetemp()
        of_all_workers = folder.parent if hasattr(request.config, "workerinput") else folder
        memos = Store().root / "memo"
        memos.mkdir(parents=True)
        for kind in ("package-summary", "wheel-files"):
            (of_all_workers / kind).mkdir(exist_ok=True)
            (memos / kind).symlink_to(of_all_workers / kind)
