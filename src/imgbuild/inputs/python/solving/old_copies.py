"""Finds packages held at an old version because an extra index is searched first."""

from collections.abc import Mapping
from dataclasses import replace

from packaging.version import Version

from imgbuild.core.display import some
from imgbuild.core.errors import Error
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.python.solving.settings import comparable_url
from imgbuild.inputs.python.solving.uv import Resolver, Stated

_ADVICE = (
    "Limit the index to what you want from it, with 'packages' in 'python.indexes', "
    "and run: imgbuild lock RELEASE --update python"
)


def report_old_copies(
    resolver: Resolver,
    requirements: list[str],
    stated: Stated,
    chosen: Mapping[str, str],
    findings: Findings,
) -> None:
    """Warn of each package that an extra index holds at an old version.

    A version counts as held back only if a newer one would meet every requirement.
    """
    unlimited = {comparable_url(index.url) for index in resolver.indexes if not index.packages}
    if not unlimited:
        return
    try:
        origins = {name: comparable_url(url) for name, url in resolver.origins(chosen).items()}
        suspects = [name for name in chosen if origins.get(name) in unlimited]
        if not suspects:
            return
        usual = resolver.versions(requirements, stated)
        newest = replace(resolver, merges_indexes=True).versions(requirements, stated)
    except Error as error:
        detail = f"{some(sorted(unlimited))} was not checked for old copies: {error.message}"
        findings.warn(Warn.OLD_VERSION, "python", detail, _ADVICE)
        return
    for name in filter(newest.__contains__, suspects):
        # The lock may keep an older version on purpose, which is not the index's doing.
        ours = max(_public(chosen[name]), _public(usual.get(name, "0")))
        if _public(newest[name]) > ours:
            detail = f"{chosen[name]} comes from {origins[name]}; another index has {newest[name]}"
            findings.warn(Warn.OLD_VERSION, Subject("python", item=name), detail, _ADVICE)


def _public(version: str) -> Version:
    return Version(Version(version).public)
