"""The reference: a source as its published wheel was built, with nothing that the release adds."""

from dataclasses import replace

from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.hashing import is_full_git_hash
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.origins import Origins
from imgbuild.inputs.sources.trees import SourceResolver
from imgbuild.inputs.unchanged import unless_unchanged
from imgbuild.recipe.document import Node
from imgbuild.recipe.load import Recipe, Trial, builder_defaults
from imgbuild.recipe.lock import ReferencePin, SourcePin
from imgbuild.recipe.patch import Patch, read_patch
from imgbuild.recipe.reuse import Reuse
from imgbuild.recipe.source import Build, Dep, Source


def shipped_variables(recipe: Recipe, *mappings: Node) -> dict[str, str]:
    """Return the variables that built-in files give. They describe the project's usual build."""
    return {
        name: node.value
        for mapping in mappings
        for name, node in mapping.fields.items()
        if isinstance(node.value, str) and recipe.workspace.is_as_shipped(node.file)
    }


def mapping_at(node: Node, *path: str) -> Node:
    """Return the node at a path, or an empty one."""
    for key in path:
        node = node.fields.get(key) or replace(node, value=None)
    return node


def reference_recipe(recipe: Recipe, name: str, reuse: Reuse, ours: SourcePin) -> Recipe:
    """Return the recipe with the reference in the place of a source."""
    source, build = recipe.release.sources[name], recipe.release.builds[name]
    owner = recipe.release.sources[source.from_ or name]
    if not (built_from := reuse.built_from or owner.ref):
        message = f"{recipe.where('sources', name, 'build', 'reuse')}: {name} has no 'ref'"
        advice = "Name the release that it is based on, as in 'reuse: {built_from: v1.2.3}'."
        raise BadInput(f"{message}, so the wheel to reuse is not known", advice)
    defaults = builder_defaults(recipe.workspace, f"build/{build.with_}")
    written = mapping_at(recipe.root, "sources", name, "build", "env")
    env = shipped_variables(recipe, mapping_at(defaults, "env"), written) | reuse.env
    ours_alone = ("needs", "downloads", "rust", "run", "not_native", "outputs", "reuse")
    plain = {key: Build.model_fields[key].default for key in ours_alone}
    is_commit = is_full_git_hash(built_from)
    reference = Source(
        url=reuse.url or owner.url,
        commit=built_from if is_commit else None,
        ref=None if is_commit else built_from,
        skip_submodules=owner.skip_submodules,
        patches=_targets_only(recipe, owner.patches, ours),
        cmake=source.cmake,
        deps={dep: _as_declared(settings, dep, ours) for dep, settings in source.deps.items()},
        build=build.model_copy(update=plain | {"env": env}),
    )
    release = recipe.release.model_copy(update={"sources": {name: reference}})
    # As a trial, it need not use every pattern and setting that was written for our tree.
    return replace(recipe, release=release, trial=Trial("reference", built_from))


def pin_reference(
    origins: Origins,
    recipe: Recipe,
    name: str,
    ours: SourcePin,
    locked: ReferencePin | None,
    findings: Findings,
) -> ReferencePin | None:
    """Return the reference's pin, or None after errors. `recipe` is the reference's."""
    source = recipe.release.sources[name]
    previous = SourcePin(**dict(locked)) if locked else None
    sources = origins.recipe.release.sources
    own = sources[sources[name].from_ or name]
    if not (previous or own.commit) and ours.ref == source.ref:  # The same lookup as ours.
        previous = SourcePin(
            url=ours.url, ref=ours.ref, commit=ours.commit, tree=ours.tree, result=ours.tree
        )

    def resolve(findings: Findings) -> ReferencePin | None:
        own_findings = Findings()
        resolver = SourceResolver(recipe, name, previous, origins.remotes, own_findings)
        resolved = own_findings.attempt(name, resolver.source)
        # Its doubts and the faults that its patches miss concern an image of it, and none is made.
        errors = [
            replace(
                one, subject=" ".join(Subject(name, "reuse")), detail=f"at built_from: {one.detail}"
            )
            for one in own_findings.all()
            if one.level == "error" and not one.doubt and one.kind not in ("patch", "syntax")
        ]
        findings.extend(errors)
        if errors or not resolved:
            return None
        return ReferencePin(
            **{key: getattr(resolved.pin, key) for key in ReferencePin.model_fields}
        )

    patches = [read_patch(recipe.workspace, patch).sha256 for patch in source.patches]
    return unless_unchanged(origins, locked, lambda: [source.plain(), patches], resolve, findings)


def is_tag(remotes: Remotes, url: str, ref: str) -> bool:
    try:
        remotes.resolve(url, f"refs/tags/{ref.removeprefix('refs/tags/')}")
    except CheckFailed:
        return False
    return True


def _targets_only(recipe: Recipe, patches: tuple[Patch, ...], ours: SourcePin) -> tuple[Patch, ...]:
    """Return the patches that our tree has, and that say that the wheel does as well without."""
    applied = {patch.sha256 for patch in ours.patches if patch.state == "applied"}
    files = (read_patch(recipe.workspace, patch) for patch in patches if patch.kind == "edits")
    return tuple(
        file.patch.model_copy(update={"optional": True})
        for file in files
        if file.sha256 in applied and file.edit_list and file.edit_list.targets_only
    )


def _as_declared(settings: Dep, name: str, ours: SourcePin) -> Dep:
    """Return a dependency's settings without our patches, and without a commit of our choice.

    A commit stays if only the release says which one the declaration means, which is a doubt.
    """
    plain = {"patches": (), "override": False, "optional": True}
    if name in ours.deps and ours.deps[name].declared:
        return settings.model_copy(update=plain)
    plain |= {"commit": None, "tree": None} | ({"url": None} if settings.override else {})
    return settings.model_copy(update=plain)
