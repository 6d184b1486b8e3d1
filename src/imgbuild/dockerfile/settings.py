"""The settings that decide an image besides its lock, as named facts.

The build key says whether two builds differ, and these say how.
"""

import json
from collections.abc import Iterator, Mapping

from imgbuild.core.display import redact
from imgbuild.core.hashing import sha256
from imgbuild.engine.image import SETTINGS_LABEL, Image
from imgbuild.recipe.load import Recipe

_IN_THE_LOCK = {"name", "version", "requirements", "requires", "downloads"}


def describe(recipe: Recipe, files: Mapping[str, bytes]) -> dict[str, str]:
    """Return a release's settings as facts. `files` are the templates and scripts in use."""
    release = recipe.release
    nested: dict[str, object] = {"toolchain": release.toolchain.plain(), "jit": release.jit.plain()}
    nested["jobs max"] = release.jobs.max
    for name, build in release.builds.items():
        nested[f"build {name}"] = {k: v for k, v in build.plain().items() if k not in _IN_THE_LOCK}
    facts = dict(_flattened("", nested))
    facts |= container_facts(release.environment, release.entrypoint, release.cmd)
    facts |= {key: value for key in ("workdir", "user") if (value := getattr(release, key))}
    facts |= {f"label {name}": value or "''" for name, value in release.labels.items()}
    return facts | {f"file {name}": hash_ for name, hash_ in own_files(recipe, files).items()}


def own_files(recipe: Recipe, files: Mapping[str, bytes]) -> dict[str, str]:
    """Return a short hash of each of the files that is not built in."""
    own = sorted(name for name in files if not recipe.workspace.is_built_in(name))
    return {name: sha256(files[name])[:12] for name in own}


def container_facts(
    env: Mapping[str, str], entrypoint: tuple[str, ...] | None, cmd: tuple[str, ...] | None
) -> dict[str, str]:
    """Return the environment, entry point and command as facts."""
    facts = {f"env {name}": redact(value) or "''" for name, value in env.items()}
    commands = {"entrypoint": entrypoint, "cmd": cmd}
    return facts | {key: json.dumps(words) for key, words in commands.items() if words is not None}


def _hashed(facts: Mapping[str, str]) -> dict[str, str]:
    """Return the facts with hashed values, for an image's label. Build variables may be secret."""
    return {name: f"#{sha256(value.encode())[:8]}" for name, value in facts.items()}


def label(facts: Mapping[str, str]) -> str:
    """Return the value of the settings label, quoted for a Dockerfile."""
    text = json.dumps(_hashed(facts), sort_keys=True, separators=(",", ":"))
    return json.dumps(text).replace("$", "\\$")


def of_image(image: Image, known: Mapping[str, str]) -> dict[str, str] | None:
    """Return the facts that an image was built with, or None if it has no valid label.

    The label has only hashes. Each is replaced by its value if the image's own configuration or the
    `known` facts give that.
    """
    try:
        hashes = dict(json.loads(image.labels.get(SETTINGS_LABEL, "")))
    except (ValueError, TypeError):
        return None
    values = container_facts(image.env, image.entrypoint, image.cmd)
    values |= {"workdir": image.workdir, "user": image.user}
    values |= {f"label {name}": value or "''" for name, value in image.labels.items()}
    values |= {n: known[n] for n, hash_ in _hashed(known).items() if hashes.get(n) == hash_}
    return {name: values.get(name, hash_) for name, hash_ in hashes.items()}


def _flattened(name: str, value: object) -> Iterator[tuple[str, str]]:
    """Yield each value of nested dicts, under its keys joined by spaces."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flattened(f"{name} {key}".strip(), inner)
    else:
        yield name, redact(value if isinstance(value, str) and value else json.dumps(value))
