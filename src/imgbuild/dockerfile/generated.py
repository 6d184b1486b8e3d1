"""The small files of a build's context that are generated from its plan."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path

from imgbuild import cuda
from imgbuild.cuda.arch import Arch
from imgbuild.dockerfile import composition, rust
from imgbuild.dockerfile.arch_rule import arch_rule
from imgbuild.dockerfile.inputs import Files
from imgbuild.dockerfile.overlay_modes import overlay_modes
from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.source_build import COMMIT_PLACEHOLDER, SourceBuild
from imgbuild.recipe.lock import DownloadPin

CUDA_READERS = "inputs/cuda"
"""The folder of the context with a copy of `imgbuild.cuda`, for build/lib/reuse."""


def generated_files(plan: Plan) -> Iterator[tuple[str, str]]:
    """Yield the name and text of each generated file."""
    yield "lock.json", plan.lock.text()
    if plan.checked_layers:
        yield composition.FILE, composition.rules(plan)
    for build in plan.builds_and_references:
        if commands := build.settings.run:
            subdir = [f"cd ./{shlex.quote(build.settings.subdir)}"] if build.settings.subdir else []
            yield f"run/{build.name}.sh", "\n".join([*subdir, *commands]) + "\n"
        for name, description in _descriptions(build).items():
            yield name, json.dumps(description, sort_keys=True) + "\n"
        for name, text in build.predictions.items():
            yield f"inputs/{build.stage}.{name}", text
        if build.settings.rust:
            git = build.layout.git_crates
            yield f"inputs/{build.stage}.cargo.toml", rust.config(git)
            yield f"inputs/{build.stage}.cargo.links", "".join(rust.links(git))
        if build.published:
            yield build.wheel_description, _wheel_description(plan, build)
    if any(build.published for build in plan.builds):
        for path in sorted(Path(cuda.__file__).parent.glob("*.py")):
            yield f"{CUDA_READERS}/{path.name}", path.read_text()
    for build in plan.dry_runs:
        yield build.arch_rule, "".join(arch_rule(plan, build))
    for overlay in plan.overlays:
        yield f"inputs/{overlay.stage}.modes.json", overlay_modes(plan.lock, overlay.folder)
    for debs in plan.debs:
        yield debs.listing, "".join(f"{pin.sha256}/{pin.file}\n" for pin in debs.pins.values())
    for files in (*plan.wheels, *plan.downloads):
        yield files.listing, "".join(dict.fromkeys(_download_lines(files)))
    for files in plan.downloads:
        yield files.places, "".join(_place_lines(files))


def standalone_paths(plan: Plan) -> set[str]:
    """Return the paths that only `imgbuild render` writes. `build` never runs their stages."""
    changes = {tree.changes for clone in plan.clones for tree in clone.trees}
    carried = {repo.carried for clone in plan.clones for repo in clone.repositories if repo.carried}
    return {*changes, *carried, *(files.carried for files in (*plan.wheels, *plan.downloads))}


def _download_lines(files: Files) -> Iterator[str]:
    """Yield a line for each file, as fetch/lib/download.py reads it."""
    for name, pin in files.pins.items():
        project = "-" if isinstance(pin, DownloadPin) else name
        url = [pin.url or f"file:///carried/{pin.sha256}"] if pin.origin else []
        yield " ".join([pin.sha256, project, pin.file, *url]) + "\n"


def _place_lines(files: Files) -> Iterator[str]:
    """Yield the hash, mode and path of each download, as build/lib/layer/place.sh reads them."""
    for path, pin in sorted(files.pins.items()):
        is_program = isinstance(pin, DownloadPin) and pin.executable
        yield f"{pin.sha256} {755 if is_program else 644} {path}\n"


def _descriptions(build: SourceBuild) -> dict[str, object]:
    """Return the JSON files that describe a source to the wheel builder's scripts, by name.

    If the source has hidden files, its native stage gets a second one with a placeholder for
    the commit. A new commit alone then compiles nothing.
    """
    pin, layout = build.pin, build.layout
    if not pin.package:
        return {}
    real = {
        "name": build.name,
        "package": pin.package.name,
        "commit": pin.commit,
        "version": build.version,
        "version_env": build.settings.version_env,
        "folders": layout.folders,
        "file_list": layout.file_list,
        "expect_extensions": build.settings.expect_extensions,
    }
    if build.settings.subdir:
        real["subdir"] = build.settings.subdir
    if layout.extra_projects:
        real["extra_projects"] = layout.extra_projects
    if pin.downloads:
        real["downloads"] = sorted(pin.downloads)
    if not build.hidden:
        return {build.description: real}
    masked = {"commit": COMMIT_PLACEHOLDER, "version": build.native_version}
    native = real | masked | {"hidden": dict(layout.hidden)}
    return {build.description: real, build.native_description: native}


def _wheel_description(plan: Plan, build: SourceBuild) -> str:
    """Return the JSON that describes a published wheel to the compiler wrapper's compare.py."""
    reuse, layout = build.pin.reuse, build.layout.reuse
    assert reuse and layout
    # With no dry run of the wheel's commit, ours must look for what only differs in our build.
    commit = COMMIT_PLACEHOLDER if build.hidden else build.pin.commit
    theirs = {reuse.wheel.version, reuse.built_from.commit[:7], ""}
    own_texts = {build.native_version, commit[:7]} - theirs
    gpu = Arch.parse(plan.lock.cuda_arch)
    description = {
        "libraries": {path: library._asdict() for path, library in layout.libraries.items()},
        "native_targets": [f"sm_{arch.code}" for arch in Arch.up_to(gpu) if arch.runs_on(gpu)],
        "own_texts": [] if build.reference else sorted(own_texts),
    }
    return json.dumps(description, sort_keys=True) + "\n"
