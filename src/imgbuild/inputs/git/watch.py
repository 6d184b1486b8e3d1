"""Reports refs that have moved on the remotes since they were pinned. No pin is changed."""

from collections.abc import Iterator
from typing import NamedTuple

from imgbuild.core import process
from imgbuild.core.errors import CheckFailed, Error
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import SourcePin
from imgbuild.recipe.source import Dep


class _Watched(NamedTuple):
    """A ref, and the commit that it was pinned at."""

    subject: Subject | str
    url: str
    ref: str
    commit: str
    is_merge: bool = False


def watch_refs(
    recipe: Recipe, pins: dict[str, SourcePin], remotes: Remotes, findings: Findings
) -> None:
    """Warn of each ref of a source, dependency or merge that has moved or is gone."""
    process.parallel(lambda watched: _watch(watched, remotes, findings), _refs(recipe, pins))


def _refs(recipe: Recipe, pins: dict[str, SourcePin]) -> Iterator[_Watched]:
    for name, pin in pins.items():
        source = recipe.release.sources[name]
        if pin.ref and source.url:
            yield _Watched(name, source.url, pin.ref, pin.commit)
        for dep_name, dep in pin.deps.items():
            if dep.ref:
                url = source.deps.get(dep_name, Dep()).url or dep.url  # The lock has no login.
                yield _Watched(f"{name}/{dep_name}", url, dep.ref, dep.commit)
        for merge in source.merge:
            subject = Subject(name, "merge", merge.label)
            url = merge.url or source.url
            for head in pin.merges:
                if head.ref and head.ref == merge.head:
                    yield _Watched(subject, url, head.ref, head.commit, is_merge=True)


def _watch(watched: _Watched, remotes: Remotes, findings: Findings) -> None:
    """Ask the server for one ref, and warn if it has moved, is gone or cannot be checked."""
    subject, url, ref, pin, is_merge = watched
    pin_is_kept = f"the pin {pin[:12]} is kept"
    try:
        head = remotes.resolve(url, ref, waits=False)
        if head == pin:
            return
        how = "has moved"
        if is_merge:
            remotes.fetch_history(url, head, ref, beyond=pin)
            how = "has advanced" if remotes.objects.is_ancestor(pin, head) else "was force-pushed"
        detail = f"{ref} {how} to {head[:12]}; {pin_is_kept}"
        advice = "To follow it: imgbuild bump RELEASE SOURCE REF"
        findings.warn(Warn.UPSTREAM_MOVED, subject, detail, advice)
    except CheckFailed:
        advice = "The store has its files. To keep a copy: imgbuild bundle RELEASE -o FILE"
        findings.warn(
            Warn.UPSTREAM_MOVED, subject, f"{ref} is gone from {url}; {pin_is_kept}", advice
        )
    except Error as error:
        detail = f"{ref} was not checked: {error.message}; {pin_is_kept}"
        findings.warn(Warn.UPSTREAM_MOVED, subject, detail)
