"""Converts the `*_INDEX_URL` variables of a `versions.env` into `python.indexes`."""

import re
from collections.abc import Mapping
from enum import IntEnum
from typing import Any
from urllib.parse import urlsplit

from imgbuild.core.display import without_login

_VARIABLE = re.compile(r"(?!(APT|CARGO|CONDA|HELM|NPM)_)(\w+_)?INDEX_URLS?")
_OF_THE_INSTALLER = re.compile(r"((PIP|UV|PYPI|PYTHON|DEFAULT|MIRROR|EXTRA)_)*INDEX_URLS?")


class _Breadth(IntEnum):
    """How much an index is likely to hold. The first that has a package hides all later ones."""

    ONE_PROJECT = 0
    """Its variable names a project, as TORCH_INDEX_URL does."""
    SOME_WHEELS = 1
    """The installer's own, with a URL that is not like a mirror's, such as /whl/cu130."""
    EXTRA = 2
    MIRROR = 3
    PUBLIC = 4


def is_index(name: str) -> bool:
    """Return whether a variable gives indexes of Python packages."""
    return bool(_VARIABLE.fullmatch(name))


def indexes(variables: Mapping[str, str], left: dict[str, str]) -> list[dict[str, Any]]:
    """Return the entries of `python.indexes` for these variables, the narrowest first.

    What is not carried over is added to `left`. No reason quotes a value, which may be a secret.
    """
    breadths: dict[str, _Breadth] = {}
    for name, value in variables.items():
        given = [url.rstrip("/") for url in value.split()]
        urls = [without_login(re.sub(r"/*[?#].*", "", url)) for url in given]
        if not given:
            left[name] = "it is empty"
        elif not all(map(_is_valid, given)):
            left[name] = "expected http, https or file URLs, with spaces between them"
        else:
            if urls != given:
                left[name] = (
                    "its password, token or query. The index is in the release without it: "
                    "put the login in ~/.netrc"
                )
            for url in urls:
                breadths[url] = max(_breadth(name, url), breadths.get(url, _Breadth.ONE_PROJECT))
    # A project's own index seldom gives upload times, and `as_of` would then hide all that it has.
    return [
        {"url": url} | ({} if breadths[url] >= _Breadth.MIRROR else {"as_of": False})
        for url in sorted(breadths, key=breadths.__getitem__)
    ]


def _is_valid(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_server = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    # A password with a slash in it ends the host early, and leaves its rest in the path.
    if "@" in parts.path + parts.query + parts.fragment or url.count("://") != 1:
        return False
    return url.startswith("file:///") or (url.startswith(("http://", "https://")) and has_server)


def _breadth(name: str, url: str) -> _Breadth:
    if (urlsplit(url).hostname or "").split(".")[:-1] == ["pypi"]:
        return _Breadth.PUBLIC
    if not _OF_THE_INSTALLER.fullmatch(name):
        return _Breadth.ONE_PROJECT
    if not url.endswith("simple"):
        return _Breadth.SOME_WHEELS
    return _Breadth.EXTRA if "EXTRA" in name else _Breadth.MIRROR
