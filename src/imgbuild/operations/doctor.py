"""Checks this machine for what a build needs, with advice on what is missing."""

import re
import shutil

from imgbuild.core import process
from imgbuild.core.display import plural, size
from imgbuild.core.errors import MissingResource
from imgbuild.core.findings import Finding, Findings
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.builder import Builder
from imgbuild.engine.client import Engine
from imgbuild.engine.transport import INSTALL_DOCKER, last_line
from imgbuild.operations.doctor_gpu import examine_gpu
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store

_PROGRAMS = {
    "git": (["git", "--version"], (2, 38), "Install it with: sudo apt-get install git"),
    "docker": (["docker", "--version"], (26, 0), INSTALL_DOCKER),
    "buildx": (["docker", "buildx", "version"], (0, 13), INSTALL_DOCKER),
}
_KEEP_CACHE = '"builder": {"gc": {"policy": [{"reservedSpace": "200GB", "all": true}]}}'
_ROOM_FOR_VLLM = 60 << 30


def examine(engine: Engine, workspace: Workspace) -> tuple[Finding, ...]:
    findings = Findings()
    _examine_programs(findings)
    if store := findings.attempt("store", Store):
        _examine_store(findings, store)
    if shutil.which("docker") and (info := findings.attempt("engine", lambda: engine.info)):
        kind = "containerd" if engine.uses_containerd else "classic"
        what = f"{info['ServerVersion']} on {info['Architecture']}, {kind} store"
        findings.ok("engine", f"{what}, {plural(info['NCPU'], 'core')}, {size(info['MemTotal'])}")
        findings.attempt("compiler cache", lambda: _examine_collector(findings, engine))
        findings.attempt("gpu", lambda: examine_gpu(findings, engine, workspace))
    return findings.all()


def _examine_programs(findings: Findings) -> None:
    for name, (command, oldest, advice) in _PROGRAMS.items():
        result = process.run(command) if shutil.which(command[0]) else None
        if result and not result.ok and not re.search("not a docker|unknown command", result.err):
            message = f"'{' '.join(command)}' failed: {last_line(result.err)}"
            findings.fail(name, MissingResource(message, advice))
            continue
        version = re.search(r"(\d+)\.(\d+)[\d.]*", result.text if result else "")
        if version and (int(version[1]), int(version[2])) >= oldest:
            findings.ok(name, version[0])
        elif name == "buildx" and version and version[0] == "0.0.0" and _is_recent_buildx():
            findings.ok(name, f"{oldest[0]}.{oldest[1]} or later; it does not say which")
        else:
            installed = f"this is {version[0]}" if version else "it is not installed"
            message = f"{oldest[0]}.{oldest[1]} or later is needed, and {installed}"
            findings.fail(name, MissingResource(message, advice))


def _is_recent_buildx() -> bool:
    """Test for a command added in buildx 0.13, since some builds report no version."""
    return "dial-stdio" in process.run(["docker", "buildx", "--help"]).text


def _examine_collector(findings: Findings, engine: Engine) -> None:
    if idle := Builder(engine).cache_mount_lifetime():
        findings.warn(
            Warn.MACHINE,
            "compiler cache",
            f"Docker may delete it when it has not been used for {idle}",
            f"To keep it, put this into /etc/docker/daemon.json and restart Docker: {_KEEP_CACHE}",
        )


def _examine_store(findings: Findings, store: Store) -> None:
    free = shutil.disk_usage(store.root).free
    detail = f"{store.root}, {size(free)} free"
    if free < _ROOM_FOR_VLLM:
        findings.warn(
            Warn.MACHINE,
            "store",
            detail,
            f"A vLLM image needs about {size(_ROOM_FOR_VLLM)} to build.",
        )
    else:
        findings.ok("store", detail)
