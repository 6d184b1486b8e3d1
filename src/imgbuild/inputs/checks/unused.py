"""Keys of a release that have no effect. Each is an error, unless it cannot change the image."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import BadInput
from imgbuild.core.findings import Findings
from imgbuild.core.warning_kinds import Warn
from imgbuild.cuda.arch import Arch
from imgbuild.recipe.empty import Path, empty_values
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.patch import KEYS_OF_KINDS, Patch
from imgbuild.recipe.source import Build, Source
from imgbuild.recipe.values import split_on_own_name

OWNER = "release"
_ARCH = "TORCH_CUDA_ARCH_LIST"
# The keys of `build` that each built-in template ignores. A user's template may read any key.
_IGNORED_KEYS = {
    "build/commands.j2": (
        *("name", "version", "version_env", "requirements", "requires"),
        *("expect_extensions", "extra_projects", "options"),
    ),
    "build/wheel.j2": ("options",),
}


@dataclass(frozen=True)
class _Unused:
    """A key that has no effect. It is an error, unless it is harmless or has a doubt."""

    path: Path
    message: str
    advice: str = "Remove it."
    is_harmless: bool = False
    """Whether it cannot change the image, and so is only a warning."""
    doubt: Doubt | None = None


def check_unused(recipe: Recipe, findings: Findings) -> None:
    """Report each key of the release that has no effect."""
    _check_empty(recipe, findings)
    for unused in _unused_keys(recipe):
        message = f"{recipe.where(*unused.path)}: {unused.message}"
        if unused.doubt:
            findings.doubt(unused.doubt, OWNER, message, unused.advice)
        elif unused.is_harmless:
            findings.warn(Warn.NO_EFFECT, OWNER, message, unused.advice)
        else:
            findings.fail(OWNER, BadInput(message, unused.advice))


def _check_empty(recipe: Recipe, findings: Findings) -> None:
    """Report empty values and nulls that have no effect. Those of default gates are allowed."""
    defaults = replace(recipe, root=replace(recipe.root, value={})).gates
    for empty in empty_values(recipe.release, recipe.root):
        is_gate = empty.path[:-1] == ("gates",)
        if is_gate and empty.path[-1] in defaults:
            continue
        if is_gate and empty.is_null:  # A gate that stays cannot make an image wrong.
            findings.warn(Warn.NO_EFFECT, OWNER, empty.message, empty.advice)
        else:
            findings.fail(OWNER, BadInput(empty.message, empty.advice))


def _unused_keys(recipe: Recipe) -> Iterator[_Unused]:
    """Yield every key of the release that has no effect."""
    release = recipe.release
    for name, source in release.sources.items():
        path = ("sources", name)
        yield from _in_merges(recipe, path, source)
        yield from _in_patches(path, source.patches)
        yield from _in_deps(recipe, path, source)
        if source.build:
            yield from _in_build(recipe, (*path, "build"), source.build)
    for name, package in release.overlay.packages.items() if release.overlay else ():
        yield from _in_patches(("overlay", "packages", name), package.patches)
    for name, patches in release.python.patches.items() if release.python else ():
        yield from _in_patches(("python",), patches, name)
    yield from _idle_sources(recipe)
    yield from _in_compile_env(recipe, ("toolchain", "env"), release.toolchain.env)
    yield from _in_image_env(recipe)
    for key in ("suites", "components", "key"):
        if getattr(release.apt, key) and not release.apt.snapshot:
            yield _Unused(("apt", key), f"'apt.{key}' has no effect without 'apt.snapshot'")
    is_root = (release.user or "0").partition(":")[0] in ("0", "root")
    has_home_cache = any(cache.startswith("~") for cache in release.jit.caches)
    if not is_root and "HOME" not in release.env and has_home_cache:
        message = f"the JIT caches are under ~, and the user {release.user} may have no home"
        advice = "Set HOME in 'env' to a folder that it can write to."
        yield _Unused(("user",), message, advice, doubt=Doubt("environment", "HOME"))
    for name, gate in release.gates.items():
        if gate.keep_jit and not release.jit.caches:
            message = "'keep_jit' has no effect without 'jit.caches'"
            yield _Unused(("gates", name, "keep_jit"), message, is_harmless=True)
    for key in ("inputs", "ignore"):
        if getattr(release.jit, key) and not release.jit.caches:
            message = f"'jit.{key}' has no effect without 'jit.caches'"
            yield _Unused(("jit", key), message, is_harmless=True)


def _idle_sources(recipe: Recipe) -> Iterator[_Unused]:
    """Yield the sources that have merges or patches, but of which nothing reaches the image."""
    release = recipe.release
    templates = (recipe.template, *(build.template for build in release.builds.values()))
    if not all(map(recipe.workspace.is_as_shipped, templates)):
        return  # A template of the user's own may take any source.
    packages = release.overlay.packages.values() if release.overlay else ()
    used = {*release.builds, *(name for package in packages for name in package.sources)}
    used |= {release.sources[name].from_ or name for name in used}
    for name, source in release.sources.items():
        is_changed = source.merge or any(owner.patches for owner in (source, *source.deps.values()))
        if is_changed and name not in used:
            message = f"{name} has no 'build' and is in no overlay, so no image gets its changes"
            doubt = Doubt("unused-source", name)
            yield _Unused(("sources", name), message, "Give it a 'build'.", doubt=doubt)


def _in_merges(recipe: Recipe, path: Path, source: Source) -> Iterator[_Unused]:
    """Yield the problems of a source's `merge` list."""
    url = recipe.root.nearest(*path, "url")
    for index, merge in enumerate(source.merge):
        place = (*path, "merge", index)
        if merge.base and merge.how == "merge":
            message = "'base' does not limit a merge, which brings all the commits of its history"
            yield _Unused((*place, "base"), message, "Add 'how: pick'.")
        if merge.commit:
            continue
        if merge.pr and merge.ref and merge.ref != f"refs/pull/{merge.pr}/head":
            message = f"'pr' and 'ref' each name what to merge, and #{merge.pr} would be left out"
            yield _Unused(place, message, "Make them two entries, or keep one.")
        files = recipe.files
        # `files` starts with the release's own, so a lower index overrides a higher one.
        if not merge.url and files.index(url.file) < files.index(recipe.root.nearest(*place).file):
            inherited = f"the inherited merge {merge.label}"
            message = f"{inherited} is now looked up at the url of {url.where}"
            yield _Unused(place, message, "Give the merge its own 'url' or 'commit'.")


def _in_patches(path: Path, patches: tuple[Patch, ...], *inner: str) -> Iterator[_Unused]:
    """Yield the keys that do not suit their patch's kind, and patches that share a name."""
    files: dict[str, str] = {}
    for index, patch in enumerate(patches):
        place = (*path, "patches", *inner, index)
        for key, kind in KEYS_OF_KINDS.items():
            if key in patch.model_fields_set and patch.kind != kind:
                message = f"'{key}' has no effect, as {patch.file} is no {kind}"
                is_harmless = key in ("strip", "env", "may_skip")
                yield _Unused((*place, key), message, is_harmless=is_harmless)
        if (first := files.setdefault(patch.name, patch.file)) != patch.file:
            message = f"{first} and {patch.file} are both called '{patch.name}'"
            advice = "Both apply. Rename one, to tell them apart in reports."
            if patch.file.endswith("/run.sh"):
                advice = "Both apply. List a mod by its folder, and it has that name."
            yield _Unused(place, message, advice, is_harmless=True)


def _in_deps(recipe: Recipe, path: Path, source: Source) -> Iterator[_Unused]:
    """Yield the problems of a source's `deps`."""
    owners: dict[str, str] = {}
    for name, dep in source.deps.items():
        place = (*path, "deps", name)
        # A later file may skip a dependency, and with it the patches that it inherits.
        file = recipe.root.nearest(*place, "skip").file
        if dep.skip and dep.patches and file == recipe.root.nearest(*place, "patches").file:
            yield _Unused((*place, "skip"), f"{name} is skipped, so its patches are not applied")
        if dep.skip:
            continue
        yield from _in_patches(place, dep.patches)
        if not (dep.env and source.build):
            continue
        if (first := owners.setdefault(dep.env, name)) != name:
            message = f"{dep.env} cannot hold the folders of both {first} and {name}"
            yield _Unused((*place, "env"), message, "Correct one of them.")
        if dep.env in source.build.env:
            message = f"{dep.env} is replaced by the folder of the dependency {name}"
            yield _Unused((*path, "build", "env", dep.env), message)


def _in_build(recipe: Recipe, path: Path, build: Build) -> Iterator[_Unused]:
    """Yield the keys of a source's `build` that its builder ignores or replaces."""
    yield from _in_compile_env(recipe, (*path, "env"), build.env)
    for variable in build.version_env:
        if variable in build.env and build.yields == "wheel":
            message = f"{variable} is replaced by the package's version, where that is known"
            yield _Unused((*path, "env", variable), message, "Set 'build.version' instead.")
    if not recipe.has_standard_template(build):
        if build.dry_run:
            yield _Unused((*path, "dry_run"), f"{build.template} has no dry run", is_harmless=True)
        return
    for key in _IGNORED_KEYS.get(build.template, ()):
        if getattr(build, key):
            message = f"the builder '{build.with_}' does not read '{key}'"
            advice = "Name the packages under 'python'." if "require" in key else "Remove it."
            yield _Unused((*path, key), message, advice)
    if build.template == "build/commands.j2" and not build.run:
        message = f"the builder '{build.with_}' has no 'run', so nothing of {path[1]} is installed"
        yield _Unused(path, message, "Give the commands under 'run'.")


def _in_compile_env(recipe: Recipe, path: Path, env: Mapping[str, str]) -> Iterator[_Unused]:
    """Yield the variables of a compile's environment that imgbuild sets itself."""
    arch = recipe.release.cuda_arch
    if _ARCH in env and not _is_arch(env[_ARCH], arch):
        message = f"{_ARCH} is always 'cuda_arch' in a compile: {arch}, not {env[_ARCH]}"
        yield _Unused((*path, _ARCH), message, "Set 'cuda_arch' instead.")
    if "MAX_JOBS" in env:
        message = "MAX_JOBS in a compile is always set by imgbuild"
        yield _Unused((*path, "MAX_JOBS"), message, "Set 'jobs.max' instead.", is_harmless=True)


def _in_image_env(recipe: Recipe) -> Iterator[_Unused]:
    """Yield the variables of the image that contradict other settings of the release."""
    release = recipe.release
    env = release.environment
    if _ARCH in env and not _is_arch(env[_ARCH], release.cuda_arch):
        message = f"the image is compiled for {release.cuda_arch}, and its JIT for {env[_ARCH]}"
        yield _Unused(("env", _ARCH), message, doubt=Doubt("environment", _ARCH))
    if release.jobs.runtime and env.get("MAX_JOBS") not in (None, str(release.jobs.runtime)):
        message = "MAX_JOBS overrides 'jobs.runtime'"
        yield _Unused(("env", "MAX_JOBS"), message, "Keep one of them.", is_harmless=True)
    if "PATH" in env and release.python and not release.overlay:
        folder = release.interpreter.rpartition("/")[0]
        replaces_path = len(split_on_own_name("PATH", env["PATH"])) == 1  # It has no $PATH.
        if replaces_path and folder not in env["PATH"].split(":"):
            message = f"this PATH is missing {folder}, where the image's Python is"
            doubt = Doubt("environment", "PATH")
            yield _Unused(("env", "PATH"), message, "Add $PATH to it.", doubt=doubt)


def _is_arch(text: str, arch: str) -> bool:
    try:
        return str(Arch.parse(text)) == arch
    except ValueError:
        return False
