"""Starts a workspace: an example, a release of vLLM or from a versions.env, or CI workflows."""

import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from string import Template
from typing import Any

import yaml

import imgbuild
from imgbuild.core import events, textfile
from imgbuild.core.errors import BadInput, Error
from imgbuild.core.files import write
from imgbuild.core.hashing import is_full_git_hash
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.client import Engine
from imgbuild.inputs.apt.packages import Apt
from imgbuild.inputs.base import interpreter
from imgbuild.inputs.base.pins import pin_base
from imgbuild.inputs.git.objects import Objects, make_repository
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.origins import Origins
from imgbuild.operations.builders import choose_builder
from imgbuild.recipe import document, envfile, rewrite
from imgbuild.recipe.load import load, merged_settings, read
from imgbuild.recipe.stage_name import slug
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store

_STARTER = Path(imgbuild.__file__).parent / "starter"
_PATCH = "versions/patches/greeting.yaml"
DEFAULT_BASE = "debian:12-slim"
_PLAIN_PYTHON = {"base": DEFAULT_BASE, "apt": {"run": ["python3"]}, "python": {"version": "3.11"}}
WORKFLOW = ".github/workflows/images.yml"
NIGHTLY = ".github/workflows/nightly.yml"
_WORKFLOW_STARTERS = {WORKFLOW: "workflow.yml", NIGHTLY: "nightly.yml"}


@dataclass(frozen=True)
class Started:
    """The files that `init` wrote. The fields are the keys of its JSON."""

    files: list[str]
    left: dict[str, str] = field(default_factory=dict)
    """The variables of a versions.env that were not converted, and why."""


def start(workspace: Workspace, store: Store, name: str, base: str | None) -> Started:
    """Write a small example release.

    Its source is a bare repository, so the workspace can be committed with it.
    """
    _refuse_to_overwrite(workspace, [f"versions/{name}.yaml", _PATCH, "hello.git"])
    objects = Objects(store)
    source = _STARTER / "hello"
    paths = (path for path in source.rglob("*") if path.suffix in (".py", ".toml"))
    tree = Tree(objects, {}).with_files({str(p.relative_to(source)): p.read_bytes() for p in paths})
    commit = objects.commit(tree.hash)
    values = {"base": base or DEFAULT_BASE, "commit": commit, "tree": tree.hash, "release": name}
    release = Template((_STARTER / "release.yaml").read_text()).substitute(values)
    files = {f"versions/{name}.yaml": release, _PATCH: (_STARTER / "greeting.yaml").read_text()}
    _write(workspace, files)
    make_repository(workspace.root / "hello.git")
    objects.export(commit, workspace.root / "hello.git")
    return Started([*files, "hello.git"])


def start_vllm(workspace: Workspace, name: str, tag: str, base: str | None) -> Started:
    """Write a release of upstream vLLM at a tag, version or commit."""
    if not re.fullmatch(r"\w[\w./+-]*", tag, re.ASCII):
        raise BadInput(f"'{tag}' is not a tag", "Give one such as v0.36.0.")
    pin = f"ref: {tag}"
    if is_full_git_hash(tag):
        pin = f"commit: {tag}"
    elif re.match(r"\d+\.\d+\.\d", tag):  # As the package index spells a version.
        pin = f"ref: v{tag}"
    file = f"versions/{name}.yaml"
    _refuse_to_overwrite(workspace, [file])
    text = Template((_STARTER / "vllm.yaml").read_text()).substitute(as_of=_yesterday(), pin=pin)
    if re.match(r"ref: v\d+(\.\d+)+(\.post\d+)?$", pin):  # Only these have a wheel.
        text += (_STARTER / "reuse.yaml").read_text()
    if base:
        text += f"base: {base}\n"
    if base and "cuda" in base:
        text += "toolchain: {cuda: null} # The base has one.\n"
    _write(workspace, {file: text})
    return Started([file])


def start_from(
    workspace: Workspace, store: Store, path: Path, name: str, base: str | None
) -> Started:
    """Write a release with the pins of a versions.env. It extends the image that fits best."""
    text = textfile.decode(textfile.read_bytes(path, document.MAX_BYTES), str(path))
    variables, left = envfile.read_variables(text, str(path))
    image = _fitting_image(workspace, envfile.source_names(variables))
    conversion = envfile.carry_over(variables, image)
    if not {"sources", "python"} & conversion.release.keys():
        raise BadInput(f"{path} pins no source", "Expected pairs such as VLLM_REPO and VLLM_PIN.")

    release: dict[str, Any] = {"extends": str(Path(image.file).parent)} if image else {}
    release["name"] = slug(name)
    release["as_of"] = _yesterday()
    if not image:
        release |= _PLAIN_PYTHON
    python = release.get("python", {}) | conversion.release.get("python", {})
    release |= conversion.release | ({"base": base} if base else {})
    release |= {"python": python} if python else {}
    if image:
        _leave_out_unpinned(release, image)
    file = f"versions/{name}.yaml"
    _refuse_to_overwrite(workspace, [file])
    remotes = Remotes(Objects(store), workspace.root)
    for source_name in conversion.new_sources:
        pin = release["sources"][source_name]
        pin["build"] = choose_builder(workspace, remotes, source_name, pin)
    content = yaml.safe_dump(release, sort_keys=False, width=200)
    write(workspace.root / file, f"# Converted from {path.name}.\n{content}")
    try:
        load(workspace, name)
    except BadInput as error:
        error.advice = f"{file} has been written. Correct it there."
        raise
    return Started([file], left | conversion.left)


def match_python(workspace: Workspace, store: Store, name: str) -> None:
    """Set a new release's 'python.version' to what its base has, or gets from apt."""
    recipe = load(workspace, name)
    origins = Origins(recipe, store, Engine())
    python = recipe.release.python
    if not python:
        return
    file = recipe.files[0]
    try:
        base = origins.base(pin_base(recipe.release, None, origins.engine, offline=False))
        version = interpreter.of_base(base)
        version = version or interpreter.of_apt(Apt(recipe, base).lock(None))
    except Error as error:
        events.warn(
            Warn.STARTER_GUESS,
            f"check 'python.version' in {file}: cannot ask the base: {error.message}",
        )
        return
    if version and version != python.version:
        text = rewrite.put(read(workspace, file), ("python", "version"), f'"{version}"')
        write(workspace.root / file, text)


def add_workflow(workspace: Workspace) -> Started:
    """Write the CI workflows that the workspace lacks. It is an error if it has them all."""
    missing = {
        name: (_STARTER / starter).read_text()
        for name, starter in _WORKFLOW_STARTERS.items()
        if not (workspace.root / name).exists()
    }
    if not missing:
        _refuse_to_overwrite(workspace, [*_WORKFLOW_STARTERS])
    _write(workspace, missing)
    return Started([*missing])


def _leave_out_unpinned(release: dict[str, Any], image: document.Node) -> None:
    """Remove the image's sources that the release does not pin, and the gates named after them."""
    sources = image.nearest("sources").fields
    absent = tuple(name for name in sources if name not in release["sources"])
    release["sources"] |= dict.fromkeys(absent)
    gates = image.nearest("gates").fields
    # A gate with a `source` key is removed with that source.
    if named := [n for n in gates if n.startswith(absent) and "source" not in gates[n].fields]:
        release["gates"] = dict.fromkeys(named)


def _fitting_image(workspace: Workspace, sources: list[str]) -> document.Node | None:
    """Return the image that has most of these sources, among those whose first source is one."""
    fitting = []
    for name in sorted(workspace.extendable()):
        if name.startswith("images/") and (file := workspace.find_yaml(name)):
            image = merged_settings(workspace, file)
            image_sources = [source.upper() for source in image.fields.get("sources", image).fields]
            if image_sources and image_sources[0] in sources:
                fitting.append((len({*image_sources} & {*sources}), image))
    return max(fitting, key=lambda pair: pair[0])[1] if fitting else None


def _yesterday() -> date:
    """Return the last complete day in UTC, so that no package can still be uploaded on it."""
    return datetime.now(UTC).date() - timedelta(days=1)


def _refuse_to_overwrite(workspace: Workspace, names: list[str]) -> None:
    if existing := [name for name in names if (workspace.root / name).exists()]:
        raise BadInput(f"{', '.join(existing)} would be overwritten", "Nothing was written.")


def _write(workspace: Workspace, files: dict[str, str]) -> None:
    for name, content in files.items():
        write(workspace.root / name, content)
