"""The toolchain and crates of a source's Rust parts."""

import posixpath
from contextlib import suppress
from functools import partial

from pydantic import ValidationError

from imgbuild.core import events, process
from imgbuild.core.display import plural, redact
from imgbuild.core.errors import CheckFailed, Offline
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.files.direct import DirectFiles
from imgbuild.inputs.git.clone import Selection, clone, fill
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.python.solving.target import MACHINES
from imgbuild.inputs.python.solving.uv import IndexFile
from imgbuild.inputs.rust import cargo
from imgbuild.recipe.download import Rust
from imgbuild.recipe.lock import DownloadPin, RustPins, TreePin
from imgbuild.recipe.source import Build
from imgbuild.recipe.values import is_url


def pin_rust(
    direct: DirectFiles, name: str, tree: Tree, locked: RustPins | None, remotes: Remotes
) -> tuple[RustPins, dict[str, TreePin]]:
    """Return the pins of the toolchain and crates, and the git crates' repositories as deps."""
    recipe = direct.recipe
    build = recipe.release.builds[name]
    assert build.rust
    where = recipe.where("sources", name, "build", "rust")
    lock = cargo.read_locks(tree, build, name)
    version = build.rust.version or _toolchain_version(tree, build, name, where)
    url = _filled(build.rust.toolchain, version=version, machine=MACHINES[recipe.release.platform])
    toolchain = direct.from_url(url, build.rust.sha256, locked.toolchain if locked else None, where)

    def repository(source: cargo.GitSource) -> TreePin | None:
        owner = f"{name}/{source.dep}"
        work = partial(_pin_repository, source, lock.git[source], owner, remotes, direct.findings)
        return direct.findings.attempt(owner, work)

    pins = zip(lock.git, process.parallel(repository, lock.git), strict=True)
    crates = _pin_crates(direct, build.rust, lock.crates)
    count = len(crates) + sum(map(len, lock.git.values()))
    direct.findings.ok(Subject(name, "rust"), f"{version}, {plural(count, 'crate')}")
    rust = RustPins(version=version, toolchain=toolchain, crates=crates)
    return rust, {source.dep: pin for source, pin in pins if pin}


def check_unpinned_rust(
    name: str, build: Build, requires: set[str], where: str, findings: Findings
) -> None:
    """Report Rust parts that nothing pins, unless 'build.rust' says that none is needed."""
    tools = requires & {"maturin", "setuptools-rust"}
    if not tools or "rust" in build.model_fields_set:
        return
    detail = f"{where}: it builds with {max(tools)}, and no crates or toolchain are pinned"
    advice = "Set 'build.rust' to true, or to false if none is needed."
    if "setuptools-rust" in tools:  # It leaves out an optional extension that it cannot build.
        findings.fail(Subject(name, "rust"), CheckFailed(detail, advice))
    else:
        findings.warn(Warn.GATED_LATER, Subject(name, "rust"), detail, advice)


def _toolchain_version(tree: Tree, build: Build, name: str, where: str) -> str:
    """Return the version of Rust that the tree asks for.

    Like rustup, it reads the nearest rust-toolchain.toml at or above the Cargo.lock.
    """
    assert build.rust
    folder = build.in_tree(next(iter(build.rust.locks), "Cargo.lock"))
    channel = None
    while folder and not channel:
        folder = posixpath.dirname(folder)
        settings = cargo.read_toml(tree, posixpath.join(folder, "rust-toolchain.toml"), name)
        channel = settings.get("toolchain", {}).get("channel")
    with suppress(ValidationError):
        if version := Rust(version=channel).version:
            return version
    cause = (
        f"the tree asks for Rust '{channel}', which is not a version"
        if channel
        else "the tree names no version of Rust"
    )
    raise CheckFailed(f"{where}: {cause}", "Give one, as in rust: {version: 1.88.0}.")


def _pin_repository(
    source: cargo.GitSource,
    crates: list[cargo.Crate],
    owner: str,
    remotes: Remotes,
    findings: Findings,
) -> TreePin:
    """Clone a repository of git crates with its submodules, and return its pin."""
    if not is_url(source.url):
        raise CheckFailed(f"{source.url!r} is not a git URL")
    pin = clone(remotes, source.url, source.commit)
    top = Tree.load(remotes.objects, pin.tree)
    tree, submodules = fill(remotes, top, source.url, Selection(()), owner, findings)
    cargo.locate(tree, crates, owner)  # Raises if a crate is missing.
    return TreePin(**dict(pin), submodules=submodules, result=tree.hash)


def _pin_crates(
    direct: DirectFiles, rust: Rust, crates: list[cargo.Crate]
) -> dict[str, DownloadPin]:
    """Download the crates that the store lacks, and return the pins of all by NAME-VERSION."""
    store = direct.store
    urls = {crate: _filled(rust.crates, name=crate.name, version=crate.version) for crate in crates}
    missing = [crate for crate in crates if not store.has(crate.checksum)]
    if missing and direct.offline:
        raise Offline(f"the store is missing {plural(len(missing), 'crate')}")
    if missing:
        files = [IndexFile(f"{c.name} {c.version}", urls[c], c.checksum, None) for c in missing]
        with events.step(f"download {plural(len(missing), 'crate')}"):
            process.parallel(direct.downloader.fetch, files)
    return {
        f"{crate.name}-{crate.version}": DownloadPin(
            origin=redact(urls[crate]),
            sha256=crate.checksum,
            size=store.path(crate.checksum).stat().st_size,
        )
        for crate in crates
    }


def _filled(template: str, **values: str) -> str:
    """Return a URL template with each `{key}` replaced."""
    for key, value in values.items():
        template = template.replace(f"{{{key}}}", value)
    return template
