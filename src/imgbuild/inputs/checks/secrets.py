"""Secrets that a release would put into its image or its bundle, and that cannot be left out."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from imgbuild.core.display import redact
from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import BadInput
from imgbuild.core.findings import Findings, Subject
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.release import Release

KIND = "secret"
_CREDENTIALS = re.compile(
    r"(.*/)?\.(env(\.(?!example$|sample$|template$)[^/]+)?|envrc|netrc|git-credentials|pypirc)"
)
_PRIVATE_NAME = re.compile(
    r"(?i)(?<![a-z])(token|secrets?|credentials?|password|key|env|pem)\b|\bid_"
)
# As in `HF_TOKEN=hf_...` or `--api-key sk-...`. A number, path, variable or call is no secret.
_NAME = r"(token|secret|passw(or)?d|(api|access|secret)[_-]?key)"
_VALUE = r"""["']?(?![$/<~-]|\d+\b)[^\s"',;(\[]{8,}+(?![(\[])"""
_SECRET_ASSIGNMENT = re.compile(rf"(?i)({_NAME}=|(?<![\w-])--(\w+-)*{_NAME} +){_VALUE}")


def holds_credentials(name: str) -> bool:
    """Return whether a file's name says that it is for secrets, as `.env` does."""
    return bool(_CREDENTIALS.fullmatch(name))


def looks_private(root: Path, name: str) -> bool:
    """Return whether the name, mode or text of a file that a gate uses suggests a secret."""
    file = root / name
    is_for_its_owner = not file.stat().st_mode & 0o044 and bool(root.stat().st_mode & 0o044)
    text = file.read_text(errors="replace")
    has_secret = redact(text) != text or _SECRET_ASSIGNMENT.search(text)
    return bool(_PRIVATE_NAME.search(name) or is_for_its_owner or has_secret)


def check_secrets(recipe: Recipe, findings: Findings) -> None:
    """Raise a doubt for each secret that would be in the image.

    A file of credentials counts only inside a copied folder. One that the release names is meant.
    """
    for key in image_secrets(recipe.release):
        detail = f"{key} has a password or token, which would be in the image"
        advice = "Give it to the container when it starts."
        findings.doubt(Doubt(KIND, key), Subject(KIND, item=key), detail, advice)
    for name in _credentials_in_folders(recipe):
        detail = f"{name} would be copied into the image with its folder, and may hold secrets"
        findings.doubt(Doubt(KIND, name), Subject(KIND, item=name), detail, "Move it out of there.")


def _credentials_in_folders(recipe: Recipe) -> list[str]:
    """Return the files of credentials inside the folders that the release copies or builds."""
    release = recipe.release
    packages = release.overlay.packages.values() if release.overlay else ()
    paths = [file.from_ for package in packages for file in package.files if not file.source]
    paths += [file.path for file in release.files.values() if file.path]
    inside: set[str] = set()
    for path in paths:
        with suppress(BadInput):  # Pinning the files reports it.
            contents = recipe.workspace.contents(path, recipe.files[0])
            inside |= {name for inner, name in contents.items() if inner}
    for name, source in release.sources.items():
        with suppress(BadInput):  # Pinning the source reports it.
            inside.update(recipe.folder_of(name).files.values() if source.path else ())
    return sorted(filter(holds_credentials, inside))


def image_secrets(release: Release) -> dict[str, str]:
    """Return the image's settings that hold a secret, by key."""
    settings = release.plain()
    return _with_secrets({key: settings.get(key) for key in ("env", "labels", "entrypoint", "cmd")})


def build_secrets(recipe: Recipe) -> dict[str, str]:
    """Return the settings that hold a secret and that only builds and gates see, by key."""
    release = recipe.release
    settings: dict[str, object] = {"toolchain.env": release.toolchain.env}
    for name, build in release.builds.items():
        of_build = build.plain()
        settings |= {f"{name}.build.{key}": of_build.get(key) for key in ("env", "run", "options")}
    settings |= {f"gates.{name}": gate.plain() for name, gate in recipe.gates.items()}
    return _with_secrets(settings)


def _with_secrets(settings: dict[str, object]) -> dict[str, str]:
    return {
        key: text
        for key, text in _flattened("", settings)
        if redact(text) != text or _SECRET_ASSIGNMENT.search(f"{key}={text}")
    }


def _flattened(key: str, value: object) -> Iterator[tuple[str, str]]:
    """Yield each leaf of nested settings, as its dotted key and its text."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(f"{key}.{name}".removeprefix("."), inner)
    else:
        yield key, " ".join(map(str, value)) if isinstance(value, list) else str(value)
