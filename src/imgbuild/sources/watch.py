"""What has happened on the remotes since the pins were taken. The pins stand regardless."""

from imgbuild import process
from imgbuild.errors import CheckFailed, Error
from imgbuild.findings import Findings
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import SourcePin
from imgbuild.sources.remotes import Remotes


def watch_refs(
    recipe: Recipe, pins: dict[str, SourcePin], remotes: Remotes, found: Findings
) -> None:
    refs: list[tuple[str, str, str | None, str, bool]] = []
    for name, pin in pins.items():
        source = recipe.release.sources[name]
        refs.append((name, source.url, pin.ref, pin.commit, False))
        refs += [
            (f"{name}/{n}", dep.url, dep.ref, dep.commit, False) for n, dep in pin.deps.items()
        ]
        refs += [
            (f"{name} merge {merge.label}", merge.url or source.url, merge.head, head.commit, True)
            for merge in source.merge
            for head in pin.merges
            if head.ref == merge.head
        ]
    process.parallel(lambda ref: _watch(remotes, found, *ref), refs)


def _watch(
    remotes: Remotes,
    found: Findings,
    subject: str,
    url: str,
    ref: str | None,
    pin: str,
    is_merge: bool,
) -> None:
    if not ref:
        return
    stands = f"the pin {pin[:12]} stands"
    try:
        head = remotes.resolve(url, ref)
        if head == pin:
            return
        how = "has moved"
        if is_merge:
            remotes.fetch_history(url, head, ref)
            how = "has gone on" if remotes.objects.is_ancestor(pin, head) else "was force-pushed"
        found.warn(subject, f"{ref} {how} to {head[:12]}; {stands}", "To follow it: imgbuild bump")
    except CheckFailed:
        advice = "The store has its files. To keep them elsewhere too: imgbuild bundle"
        found.warn(subject, f"{ref} is gone from {url}; {stands}", advice)
    except Error as error:
        found.warn(subject, f"{ref} was not looked at: {error.message}; {stands}")
