"""Debian packages, resolved and downloaded by the base image's own apt."""

import os
import re
import shutil
import ssl
import tarfile
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from imgbuild.core import display, events, hashing, process, textfile
from imgbuild.core.errors import CheckFailed, MissingResource, Offline
from imgbuild.core.findings import Findings
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.client import last_line
from imgbuild.inputs.base.image import BaseImage
from imgbuild.recipe.load import Recipe, read
from imgbuild.recipe.lock import AptPins, FilePin, Group, in_group

_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
_UNREACHABLE = (
    100  # The exit status of fetch/lib/apt.sh when the package lists cannot be downloaded.
)
_FILE = re.compile(r"^'.*' (([^_ ]+)_([^_ ]+)_\S+\.deb) (\d+) SHA256:([0-9a-f]{64})$", re.MULTILINE)
_REPLACED = re.compile(r"^(?:Inst|Remv) (\S+) \[", re.MULTILINE)


def archive_settings(recipe: Recipe) -> dict[str, str]:
    """What fetch/lib/apt.sh needs to know of the snapshot."""
    apt = recipe.release.apt
    day = recipe.release.as_of
    if not apt.snapshot:
        return {}
    url = apt.snapshot
    if day:
        url = url.replace("{timestamp}", f"{day:%Y%m%d}T235959Z").replace("{date}", f"{day}")
    key = textfile.read_bytes(recipe.workspace.path(apt.key), 1 << 16) if apt.key else b""
    settings = {
        "APT_SNAPSHOT": url,
        "APT_SUITES": " ".join(apt.suites),
        "APT_COMPONENTS": " ".join(apt.components),
        "APT_KEY": b64encode(key).decode(),
    }
    return {name: value for name, value in settings.items() if value}


def report_upgrades(pins: AptPins, findings: Findings) -> None:
    snapshot = "an 'apt.snapshot' of the base's own date"
    if pins.replaces:
        upgrades = f"upgrades {', '.join(pins.replaces)} of the base"
        findings.ok("apt", f"{upgrades}; to keep the base's versions, use {snapshot}")
    # An old lock does not record the base's packages, but every base has a libc.
    newer = {*pins.build_replaces, *({"libc6"} & in_group(pins.packages, "build").keys())}
    if newer:
        findings.warn(
            Warn.GATED_LATER,
            "apt",
            f"'apt.build' upgrades {', '.join(sorted(newer))} of the base for the compiler only, "
            "so what is compiled may need newer libraries than the image has",
            f"Move the package that needs them to 'apt.run', or use {snapshot}.",
        )


@dataclass(frozen=True)
class Apt:
    recipe: Recipe
    base: BaseImage

    def lock(self, locked: AptPins | None) -> AptPins | None:
        apt = self.recipe.release.apt
        groups: dict[Group, list[str]] = {
            "run": sorted({*apt.run}),
            "build": sorted({*apt.run, *apt.build}),
        }
        if not any(groups.values()):
            return None
        snapshot = {k: display.redact(value) for k, value in archive_settings(self.recipe).items()}
        inputs = hashing.digest(*self.base.key, snapshot, groups)
        if locked and locked.inputs == inputs:
            return locked

        with events.step("resolve apt packages"):
            plans = self._run(["resolve", *(" ".join(names) for names in groups.values())]).text
        packages: dict[str, FilePin] = {}
        plan_of = dict(zip(groups, plans.split("=====")[1:], strict=True))
        for group, plan in plan_of.items():
            for file, name, version, size, sha256 in _FILE.findall(plan):
                version = unquote(version)
                pin = FilePin(version=version, file=file, sha256=sha256, size=size, groups=(group,))
                # The build packages are installed on top of the run-time ones.
                packages.setdefault(name, pin)
        replaced = {group: set(_REPLACED.findall(plan)) for group, plan in plan_of.items()}
        return AptPins(
            inputs=inputs,
            packages=packages,
            replaces=tuple(sorted(replaced["run"])),
            build_replaces=tuple(sorted(replaced["build"] - replaced["run"])),
        )

    def fetch(self, pins: list[FilePin]) -> None:
        wanted = [f"{pin.sha256}/{pin.file}" for pin in pins]
        step = f"download {display.plural(len(pins), 'apt package')}"
        with events.step(step), self.base.store.scratch() as scratch:
            with (scratch / "tar").open("wb") as file:
                self._run(["download", *wanted], file)
            with tarfile.open(scratch / "tar") as archive:
                for content in filter(None, map(archive.extractfile, archive)):
                    with (scratch / "deb").open("wb") as file:
                        shutil.copyfileobj(content, file)
                    self.base.store.admit(scratch / "deb")

    def _run(self, arguments: list[str], stdout: process.Stream = process.PIPE) -> process.Result:
        if self.base.offline:
            raise Offline("the store is missing apt packages")
        env = {
            name: value
            for name in _PROXIES
            if (value := os.environ.get(name) or os.environ.get(name.upper()))
        }
        env |= archive_settings(self.recipe) | {"CA_FILE": "/dev/stdin"}
        script = read(self.recipe.workspace, "fetch/lib/apt.sh")
        result = self.base.engine.run(
            self.base.provide(),
            ["bash", "-c", script, "apt.sh", *arguments],
            ["--network=host", "--user=0"],
            feed=_trusted_certificates(),
            env=env,
            stdout=stdout,
        )
        if result.ok:
            return result
        self.base.engine.raise_if_not_started(result)
        lines = [line for line in result.err.splitlines() if re.match(r"E: |error: | \S+ : ", line)]
        said = [*dict.fromkeys(line.removeprefix("E: ") for line in lines)]
        cause = "\n".join(said[:10]) or last_line(result.err)
        if result.code == _UNREACHABLE or "Failed to fetch" in cause:
            raise MissingResource(f"cannot reach the apt archive: {cause}", "Check the network.")
        if arguments[0] == "download":
            advice = (
                "Use 'apt.snapshot' or a bundle, or update with: imgbuild lock RELEASE --update apt"
            )
            raise CheckFailed(f"the archive does not have what the lock holds: {cause}", advice)
        raise CheckFailed(f"{self.recipe.where('apt')}: {cause}", "Correct the apt packages.")


def _trusted_certificates() -> bytes:
    """This machine's CA certificates, since a minimal base has none for an https archive."""
    bundle = ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
    return Path(bundle).read_bytes() if Path(bundle).is_file() else b""
