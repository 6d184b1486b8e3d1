"""What each layer may do to those below it, as the rules that composition.awk reads.

A rule is a line of fields with tabs between them. Layers are numbered from 1, and the base is 0.

    layer     N LISTING OWNER ADVICE SOURCE
                                       ADVICE says how to let its files win
    package   N                        it holds Python packages
    stray     PATTERN                  the paths that any package may take from another
    deletes   N                        its whiteouts are meant
    files     N M                      it may overwrite the files of layer M
    preferred N M                      the same, by the release's choice, which the gates are told
    folders   N M                      it may also change the modes of M's folders, and its links
    replaces  N PATH                   it may overwrite that file, or those in that folder
    installs  N                        its owner must install a file
    from-git  N                        its files come from git, so none may be an LFS pointer
    accept    KIND CASE                a doubt that the release accepts
"""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.source_build import Layer
from imgbuild.recipe.lock import STRAY, in_group
from imgbuild.recipe.stage_name import Part, StageName

FILE = "inputs/composition"
_DOUBTS = ("overwritten", "build-path", "lfs-pointer", "no-files", "not-installed")

Kind = Literal[
    "deletions", "apt", "wheels", "toolkit", "build", "patches", "overlay", "named", "workdir"
]


@dataclass(frozen=True)
class _Owner:
    """The part of the release that a layer comes from."""

    kind: Kind
    name: str
    """Its name in messages."""
    project: str = ""
    """The Python package that it builds."""
    replaces: tuple[str, ...] = ()
    """The files and folders of lower layers that it may overwrite."""
    advice: str = ""
    source: str = ""
    must_install: bool = False
    is_from_git: bool = False


def rules(plan: Plan) -> str:
    """Return the text of the rules file."""
    return "".join("\t".join(map(str, rule)) + "\n" for rule in _rules(plan))


def _rules(plan: Plan) -> Iterator[tuple[object, ...]]:
    accepted = plan.recipe.release.accept
    owners = [_owner_of(plan, layer) for layer in plan.checked_layers]
    for number, (layer, owner) in enumerate(zip(plan.checked_layers, owners, strict=True), 1):
        listing = posixpath.basename(layer.folder)
        yield "layer", number, listing, owner.name, owner.advice, owner.source
        if owner.project or owner.kind in ("wheels", "patches"):
            yield "package", number
        if owner.kind == "deletions":
            yield "deletes", number
        if owner.is_from_git:
            yield "from-git", number
        if owner.kind in ("apt", "overlay"):  # Each is the difference from the base.
            yield "folders", number, 0
        for below, other in enumerate([None, *owners[: number - 1]]):
            if _may_overwrite(owner, other):
                yield "files", number, below
            elif other and _is_preferred(plan, owner, other):
                yield "preferred", number, below
        yield from (("replaces", number, path) for path in owner.replaces)
        if owner.must_install:
            yield "installs", number
    yield "stray", f"/(site|dist)-packages/({STRAY})"
    for kind in _DOUBTS:
        yield from (("accept", kind, path.rstrip("/")) for path in accepted.get(kind, ()))


def _may_overwrite(owner: _Owner, below: _Owner | None) -> bool:
    """Return whether a layer's purpose is to change files of a lower one. None is the base."""
    if owner.kind == "named":
        return True
    if not below:
        return owner.kind in ("apt", "overlay")
    return owner.kind == "patches" and below.kind == "wheels"


def _is_preferred(plan: Plan, owner: _Owner, below: _Owner) -> bool:
    """Return whether `python.prefer` lets a layer's package win over a lower layer."""
    python = plan.recipe.release.python
    if not python or owner.project not in python.prefer:
        return False
    # Downloaded wheels share their layers, so the package wins over such a layer only if no wheel
    # comes before it in `python.prefer`.
    ranked_higher = set(python.prefer[: python.prefer.index(owner.project)])
    if below.kind == "wheels":
        pins = in_group(plan.lock.wheels, "run")
        return all(pins[name].is_sdist for name in ranked_higher & pins.keys())
    return bool(below.project) and below.project not in ranked_higher


def _owner_of(plan: Plan, layer: Layer) -> _Owner:
    """Return the part of the release that a layer comes from."""
    stage = layer.stage
    for build in plan.builds:
        if stage in [*map(build.stage.with_part, (Part.NATIVE, Part.PYTHON, Part.PATCHED))]:
            package = plan.lock.sources[build.name].package
            project = package.name if package else ""
            advice = f"If this one should win, add the path to 'build.replaces' of {build.name}"
            advice += f", or put {project} first in 'python.prefer'." if project else "."
            # A project with no package of its own may be there for its requirements.
            has_files = not package or bool(plan.layouts[build.name].folders)
            return _Owner(
                "build",
                f"the source {build.name}",
                project,
                build.settings.overwrites,
                advice,
                source=build.name,
                must_install=has_files and stage == build.native_stage,
                is_from_git=True,
            )
    if sdist := StageName(stage).sdist:
        advice = f"If this one should win over a package, put {sdist} first in 'python.prefer'."
        return _Owner("build", f"the package {sdist}", sdist, advice=advice)
    if any(stage == patched.stage for patched in plan.patched_wheels()):
        return _Owner("patches", "'python.patches'", is_from_git=True)
    if any(stage == overlay.stage for overlay in plan.overlays):
        return _Owner("overlay", "the overlay", is_from_git=True)
    # A base may have an environment at the same place, whose settings are written again.
    venv = (f"{plan.venv}/pyvenv.cfg",) if plan.venv else ()
    return {
        "deletions.list": _Owner("deletions", "the deletions"),
        "apt.run": _Owner("apt", "apt"),
        "python.run": _Owner("wheels", "the Python packages", replaces=venv),
        "python.shared": _Owner("wheels", "the Python packages", replaces=venv),
        "cuda": _Owner("toolkit", "'toolchain.cuda'"),
        "replaces": _Owner("named", "'build.replaces'"),
        "workdir": _Owner("workdir", "'workdir'"),
        "files": _Owner("named", "'files'"),
    }[stage]
