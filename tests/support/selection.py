"""A pytest plugin: what each test needs, which tests run, and in what order."""

import functools
import os
import shutil
import subprocess
from collections import Counter

import pytest

OUTSIDE = dict(os.environ)
"""The environment before any test changed it."""

EXHAUSTIVE = bool(OUTSIDE.get("EXHAUSTIVE"))

_MARKERS_OF_FIXTURES = {
    "main_engine": [pytest.mark.engine, pytest.mark.programs("docker-registry")],
    "as_root": [pytest.mark.root],
    "registry": [pytest.mark.programs("docker-registry")],
    "archive": [pytest.mark.programs("gpg", "dpkg-deb")],
}
_LEFT_OUT = "left out: "
_ONLY_WITH_ALL = "they need an engine, and run only with --all"
_runs_all = False


def require(need):
    """Leave the test out if "engine", "root" or a program is missing. With --all, fail it."""
    if reason := _lack_of(need):
        if _runs_all:
            pytest.fail(f"--all cannot run some tests: {reason}", pytrace=False)
        pytest.skip(_LEFT_OUT + reason)


@functools.cache
def _lack_of(need):
    def works(*command):
        found = shutil.which(command[0], path=OUTSIDE["PATH"])
        return found and subprocess.run(command, env=OUTSIDE, capture_output=True).returncode == 0

    if need == "engine":
        answers = works("docker", "version") and works("docker", "buildx", "version")
        return None if answers else "they need a Docker engine with buildx, and none answers"
    if need == "root":
        return None if os.geteuid() == 0 and works("unshare", "--net", "true") else "they need root"
    found = shutil.which(need, path=OUTSIDE["PATH"])
    return None if found else f"they need {need}, which is not installed"


def pytest_addoption(parser):
    parser.addoption(
        "--all", action="store_true", help="Run every test, and fail where something is missing."
    )


def pytest_configure(config):
    global _runs_all
    _runs_all = config.option.all


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    if not EXHAUSTIVE:
        items[:] = [item for item in items if not item.get_closest_marker("repetition")]
    for item in items:
        for name in item.fixturenames:
            for marker in _MARKERS_OF_FIXTURES.get(name, ()):
                item.add_marker(marker)
        needs_more = item.get_closest_marker("engine") or item.get_closest_marker("root")
        if needs_more and item.nodeid.startswith("tests/host/"):
            raise pytest.UsageError(f"{item.nodeid} belongs in tests/docker/")
        if _shares_a_module_fixture(item):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
        elif "real_index" in item.fixturenames and not item.get_closest_marker("engine"):
            # One after another, each finds the wheels that the last has read. See savings.py.
            item.add_marker(pytest.mark.xdist_group("real_index"))
    items[:] = _in_order(items)


def _shares_a_module_fixture(item):
    """Such tests go to one worker, so that the fixture is made once."""
    definitions = item._fixtureinfo.name2fixturedefs.values()
    return any(definition[-1].scope == "module" for definition in definitions)


def _in_order(items):
    """Keep every worker busy. While the first one makes the base image, the others run tests that
    need no engine. The rest of those come last, since they are short."""
    on_engine = [item for item in items if item.get_closest_marker("engine")]
    on_host = [item for item in items if not item.get_closest_marker("engine")]
    on_engine.sort(key=lambda item: not item.get_closest_marker("xdist_group"))
    on_host.sort(key=lambda item: "real_index" not in item.fixturenames)
    demo = [item for item in on_engine if "demo" in item.fixturenames]
    others = [item for item in on_engine if "demo" not in item.fixturenames]
    middle = len(on_host) // 2
    return demo + on_host[:middle] + others + on_host[middle:]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("engine"):
        require("engine")
        if not (_runs_all or item.get_closest_marker("smoke")):
            pytest.skip(_LEFT_OUT + _ONLY_WITH_ALL)
    if item.get_closest_marker("root"):
        require("root")
    for marker in item.iter_markers("programs"):
        for program in marker.args:
            require(program)


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config):
    """The last lines say what was left out."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    skipped = reporter.stats.get("skipped", ()) if reporter else ()
    reasons = Counter(report.longrepr[2].rpartition(_LEFT_OUT)[2] for report in skipped)
    if reasons:
        reporter.write_line(f"Tests left out: {reasons.total()}")
    for reason, count in reasons.most_common():
        reporter.write_line(f"{count:6}  {reason}")
