"""Debian packages, resolved and downloaded by the base image's own apt."""

import os
import re
import shutil
import ssl
import tarfile
from base64 import b64encode
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from imgbuild.core import display, events, hashing, process, retry, textfile
from imgbuild.core.errors import CheckFailed, Error, MissingResource, Offline
from imgbuild.core.findings import Findings
from imgbuild.core.retry import Fault, Service
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.transport import last_line
from imgbuild.inputs.base.image import BaseImage
from imgbuild.recipe.load import Recipe, read
from imgbuild.recipe.lock import AptPins, FilePin, Group, in_group

_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
_UNREACHABLE = 100  # The exit status of fetch/lib/apt.sh if it cannot get the package lists.
_FILE = re.compile(r"^'.*' (([^_ ]+)_([^_ ]+)_\S+\.deb) (\d+) SHA256:([0-9a-f]{64})$", re.MULTILINE)
_DEBUG_OUTPUT = re.compile(r"^(.*\r|Answer for: .*)$", re.MULTILINE)  # HTTP lines end in \r\n.
_REPLACED = re.compile(r"^(?:Inst|Remv) (\S+) \[", re.MULTILINE)


def archive_settings(recipe: Recipe) -> dict[str, str]:
    """Return what fetch/lib/apt.sh needs to know of the snapshot."""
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

        arguments = ["resolve", *(" ".join(names) for names in groups.values())]
        with events.step("resolve apt packages"):
            attempt = partial(self._run, arguments, archive_settings(self.recipe))
            plans = retry.with_retries(attempt).text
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
            self._download(wanted, scratch / "tar")
            with tarfile.open(scratch / "tar") as archive:
                for content in filter(None, map(archive.extractfile, archive)):
                    with (scratch / "deb").open("wb") as file:
                        shutil.copyfileobj(content, file)
                    self.base.store.admit(scratch / "deb")

    def _download(self, wanted: list[str], tar: Path) -> None:
        """Download from the snapshot, or else from the base's own archive. Hashes pin each file."""

        def attempt(settings: dict[str, str]) -> None:
            with tar.open("wb") as file:
                self._run(["download", *wanted], settings, file)

        snapshot = archive_settings(self.recipe)
        try:
            retry.with_retries(partial(attempt, snapshot))
        except retry.ServiceFailed as failure:
            if not snapshot:
                raise
            try:
                retry.with_retries(partial(attempt, {}))
            except Error as error:
                message = f"{failure.message}\nThe live archive did not help: {error.message}"
                raise MissingResource(message, failure.advice) from None
            message = "the apt snapshot failed, so the locked packages came from the live archive"
            events.warn(Warn.UPSTREAM_MOVED, message)

    def _run(
        self, arguments: list[str], snapshot: dict[str, str], stdout: process.Stream = process.PIPE
    ) -> process.Result:
        """Run apt once. With no `snapshot` settings, it uses the base's own sources."""
        if self.base.offline:
            raise Offline("the store is missing apt packages")
        env = {
            name: value
            for name in _PROXIES
            if (value := os.environ.get(name) or os.environ.get(name.upper()))
        }
        env |= snapshot | {"CA_FILE": "/dev/stdin", "APT_OPTIONS": _network_options()}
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
        errors = [*dict.fromkeys(line.removeprefix("E: ") for line in lines)]
        cause = "\n".join(errors[:10]) or last_line(_DEBUG_OUTPUT.sub("", result.err))
        if result.code == _UNREACHABLE or "Failed to fetch" in cause:
            fault = retry.fault_in(cause) or Fault.UNREACHABLE
            archive = _archive(snapshot, is_locking=arguments[0] == "resolve")
            retry_after = retry.retry_after_in(result.err)
            raise archive.failure(f"cannot reach the apt archive: {cause}", fault, retry_after)
        if arguments[0] == "download":
            advice = (
                "Use 'apt.snapshot' or a bundle, or update with: imgbuild lock RELEASE --update apt"
            )
            raise CheckFailed(f"the archive does not have what the lock holds: {cause}", advice)
        raise CheckFailed(f"{self.recipe.where('apt')}: {cause}", "Correct the apt packages.")


def _network_options() -> str:
    """Return apt's options. It shows Retry-After only in its debug output, which we never print."""
    timeout = f"-oAcquire::http::Timeout={retry.busy_silence_limit()}"
    return f"{timeout} -oAcquire::Retries=1 -oDebug::Acquire::http=1 -oDebug::Acquire::https=1"


def _archive(snapshot: dict[str, str], *, is_locking: bool) -> Service:
    if not snapshot:
        return Service("the base's apt archive", "name a mirror in 'apt.snapshot'")
    host = urlsplit(display.redact(snapshot["APT_SNAPSHOT"])).netloc
    other_way = "remove it to lock from the live archive" if is_locking else "load a bundle"
    return Service(host, f"name another archive in 'apt.snapshot', or {other_way}")


def _trusted_certificates() -> bytes:
    """Return this machine's CA certificates, since a minimal base has none for https."""
    bundle = ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
    return Path(bundle).read_bytes() if Path(bundle).is_file() else b""
