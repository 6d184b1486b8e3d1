"""The differences between two locks, or between any two sets of named facts."""

from collections.abc import Mapping
from typing import NamedTuple

from imgbuild.core.display import some
from imgbuild.core.hashing import digest
from imgbuild.recipe.lock import Lock

Facts = Mapping[str, str]
"""A short, printable value for each subject, such as `source vllm` and its commit."""


class Change(NamedTuple):
    """A subject whose value differs. `old` or `new` is None where that side lacks the subject."""

    subject: str
    old: str | None
    new: str | None

    def __str__(self) -> str:
        if self.old is None or self.new is None:
            return f"{self.subject}: {'added' if self.new else 'removed'} ({self.new or self.old})"
        return f"{self.subject}: {self.old} -> {self.new}"


def compare(old: Facts, new: Facts) -> list[Change]:
    """Return the subjects that differ, in the order of `new`, and then the removed ones."""
    subjects = [*new, *(subject for subject in old if subject not in new)]
    return [Change(s, old.get(s), new.get(s)) for s in subjects if old.get(s) != new.get(s)]


def lock_facts(lock: Lock) -> dict[str, str]:
    """Return a lock's pins as facts for people to read, with shortened hashes."""
    facts = {"platform": lock.platform, "arch": lock.cuda_arch}
    facts["base"] = f"{lock.base.image} {lock.base.key[:12]}"
    if lock.trial:
        facts["trial"] = lock.trial
    for name, pin in lock.pins():
        facts[f"source {name}"] = pin.commit[:12]
        facts[f"url {name}"] = pin.url
    for name, source in lock.sources.items():
        for merge in source.merges:
            head = merge.commit[:12]
            excluded = f", less {' '.join(merge.exclude)}" if merge.exclude else ""
            facts[f"merge {name} {merge.ref or head}"] = f"{head} {merge.state}{excluded}"
        facts |= {f"replaced {path}": f"by {name}" for path in source.replaces}
        if reuse := source.reuse:
            facts[f"wheel {name}"] = f"{reuse.wheel.file} {reuse.wheel.sha256[:8]}"
            facts[f"commit of wheel {name}"] = reuse.built_from.commit[:12]
            facts |= {f"library {path}": origin for path, origin in reuse.libraries.items()}
        if source.package and source.package.version:
            facts[f"python {source.package.name}"] = source.package.version
    for name, tree in lock.patched().items():
        facts |= {f"patch {name} {p.name}": f"{p.state} {p.sha256[:8]}" for p in tree.patches}
        facts[f"tree {name}"] = tree.result[:12]
    for overlay in lock.overlay.values():
        if script_paths := [*overlay.modes, *overlay.folders, *overlay.deleted_folders]:
            short_hash = digest(overlay.modes, overlay.folders, overlay.deleted_folders)[:8]
            facts["folders and modes from scripts"] = f"{some(sorted(script_paths))}, {short_hash}"
    for name, file in lock.downloads.items():
        facts[f"download {name}" if name not in lock.files else f"file {name}"] = (
            f"{file.sha256[:12]}{' executable' if file.executable else ''}"
        )
    for name in lock.python.replaces if lock.python else ():
        facts[f"base package {name}"] = "uninstalled"
    for kind, packages in (("python", lock.wheels), ("apt", lock.debs)):
        for name, package in packages.items():
            usage = "" if "run" in package.groups else " (build only)"
            facts[f"{kind} {name}"] = f"{package.version}{usage}"
    for build, wheels in lock.build_wheels.items():
        facts |= {f"python {name} for {build}": pin.version for name, pin in wheels.items()}
    return facts


def compare_locks(old: Lock, new: Lock, settings: tuple[Facts, Facts] = ({}, {})) -> list[Change]:
    """Return the differences between two locks.

    `settings` holds further facts of the old and the new side. If the pins differ in a way that no
    fact shows, the result is one change of the subject "lock".
    """
    before = lock_facts(old) | dict(settings[0])
    after = lock_facts(new) | dict(settings[1])
    # A new source has a URL and a tree too, and saying so would only be noise.
    noise = {fact for fact in before.keys() ^ after.keys() if fact.startswith(("url ", "tree "))}
    changes = [change for change in compare(before, after) if change.subject not in noise]
    if old.revision != new.revision:
        changes.append(Change("built-in revision", str(old.revision), str(new.revision)))
    # The facts have only a package's version, and its file can change under the same version.
    for kind, olds, news in (("python", old.wheels, new.wheels), ("apt", old.debs, new.debs)):
        changes += [
            Change(f"{kind} {name}", f"file {olds[name].sha256[:12]}", f"file {pin.sha256[:12]}")
            for name, pin in news.items()
            if name in olds
            and olds[name].version == pin.version
            and olds[name].sha256 != pin.sha256
        ]
    if not changes and not new.has_same_pins(old.model_copy(update={"release": new.release})):
        return [Change("lock", digest(old.plain())[:12], digest(new.plain())[:12])]
    return changes
