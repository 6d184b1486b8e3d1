"""Runs BuildKit for one rendered Dockerfile."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from imgbuild.core.errors import BuildFailed
from imgbuild.dockerfile import artifacts
from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.render import Rendering
from imgbuild.engine import bases
from imgbuild.engine.builder import Builder
from imgbuild.engine.image import Image
from imgbuild.engine.options import csv_option
from imgbuild.engine.progress import Observer, StepTest
from imgbuild.engine.transfer import transfer
from imgbuild.inputs.base.image import BaseImage
from imgbuild.pipeline.contexts import named_contexts, write_files
from imgbuild.recipe.stage_name import slug
from imgbuild.store.compiled import Entry
from imgbuild.store.store import Store


@dataclass(frozen=True)
class BuildKit:
    """One rendering on one BuildKit builder. It prepares the contexts once, for all its runs."""

    rendering: Rendering
    builder: Builder
    base: BaseImage
    """The base on the engine that receives the image, which need not be the builder's engine."""
    scratch: Path
    artifacts: Mapping[str, Entry] = field(default_factory=dict)
    """The artifact that replaces each source's compile, for the sources that have one."""
    worker: str | None = None
    """The name of the worker, if this builder compiles only a share for another."""

    @property
    def plan(self) -> Plan:
        return self.rendering.plan

    @property
    def store(self) -> Store:
        return self.base.store

    def build_image(
        self,
        tag: str,
        flags: Sequence[str],
        *,
        jobs: int = 1,
        driver: str = "",
        cached: StepTest | None = None,
        observer: Observer | None = None,
    ) -> Image:
        """Build the image on the builder's own engine, and return it.

        `driver` is the newest CUDA version that the GPU's driver supports. The build stops if a
        step for which `cached` is true has to run.
        """
        flags = [*flags, self.builder.image_output(tag)]
        self._run([*flags, *self._secrets(jobs=str(jobs), driver=driver)], {}, cached, observer)
        if not (image := self.builder.engine.image(tag)):
            raise BuildFailed(f"the build succeeded but did not produce {tag}", f"See {self._log}")
        return image

    def build_stage(
        self,
        target: str,
        added: str = "",
        *,
        files: Mapping[str, bytes] = {},
        inputs: Mapping[str, str] = {},
        output: Path | None = None,
        tag: str | None = None,
        flags: Sequence[str] = (),
        jobs: int = 1,
        cached: StepTest | None = None,
        observer: Observer | None = None,
    ) -> None:
        """Build the stage `target`, and not the release's image.

        `added` is appended to the Dockerfile, `files` are added to the context, and `inputs` are
        further named contexts. The stage's files go into the image `tag` or the folder `output`.
        With neither, they stay in BuildKit's cache.
        """
        write_files(self.scratch, {"Dockerfile": f"{self._dockerfile}\n{added}".encode()})
        new_files = {name: files[name] for name in files if name not in self.rendering.files}
        write_files(self._context, new_files)
        flags = [*flags, f"--file={self.scratch / 'Dockerfile'}", f"--target={target}"]
        if tag:
            flags.append(self.builder.image_output(tag))
        elif output:
            flags.append(csv_option("output", type="local", dest=output))
        else:
            flags.append("--output=type=cacheonly")
        self._run([*flags, *self._secrets(jobs=str(jobs))], inputs, cached, observer)

    @cached_property
    def base_name(self) -> str:
        """The builder's name for the base: an alias on an engine, or else a context's URL."""
        return _provide_base(self.base, self.builder, self.scratch)

    def _run(
        self,
        flags: Sequence[str],
        inputs: Mapping[str, str],
        cached: StepTest | None,
        observer: Observer | None,
    ) -> None:
        base_flag = "--build-context=base" if self.builder.name else "--build-arg=BASE"
        self.builder.build(
            self._context,
            [f"--platform={self.base.platform}", f"{base_flag}={self.base_name}", *flags],
            self._inputs | dict(inputs),
            self._log,
            cached=cached,
            observer=observer,
        )

    def _secrets(self, **values: str) -> list[str]:
        """Return the flags that pass values as secrets, which are no part of the cache key."""
        secrets = {name: value.encode() for name, value in values.items() if value}
        folder = write_files(self.scratch / "secrets", secrets)
        return [csv_option("secret", id=name, src=folder / name) for name in secrets]

    @cached_property
    def _log(self) -> Path:
        recipe = self.plan.recipe
        what = f"worker-{slug(self.worker)}" if self.worker else "build"
        return recipe.workspace.log(recipe.name, what)

    @cached_property
    def _dockerfile(self) -> str:
        """The rendered Dockerfile, with the artifacts in place of their compiles."""
        stages = self.plan.compile_stages
        hashes = {stages[source]: entry.sha256 for source, entry in self.artifacts.items()}
        return artifacts.with_artifacts(self.rendering.files["Dockerfile"].decode(), hashes)

    @cached_property
    def _context(self) -> Path:
        """The folder of the main context."""
        # BuildKit keeps its last upload for each folder name, so the releases of an image share
        # one.
        name = self.plan.recipe.release.name.rpartition("/")[2]
        files = {**self.rendering.files, "Dockerfile": self._dockerfile.encode()}
        return write_files(self.scratch / "context" / name, files)

    @cached_property
    def _inputs(self) -> dict[str, str]:
        return named_contexts(self.store, self.plan, self.artifacts, self._dockerfile)


def _provide_base(base: BaseImage, builder: Builder, scratch: Path) -> str:
    """Make the base available to a BuildKit builder, and return its name there.

    The builder pulls it if it can. Otherwise it gets a copy from our engine: a standalone builder
    as an OCI layout, and another engine as an image.
    """
    pin = base.pin
    can_pull = pin.digest and not base.offline
    if builder.name and can_pull:
        return f"docker-image://{pin.reference}"
    is_other_engine = builder.engine is not base.engine
    if is_other_engine and (can_pull or bases.find(builder.engine, pin, base.platform)):
        return bases.provide(builder.engine, pin, base.platform, offline=base.offline)
    alias = base.provide()
    if builder.name:
        base.engine.docker("save", f"--output={scratch / 'base.tar'}", alias)
        shutil.unpack_archive(scratch / "base.tar", scratch / "base")
        return f"oci-layout://{scratch / 'base'}:{alias.rpartition(':')[2]}"
    if is_other_engine and (image := base.engine.image(alias)):
        transfer(image, base.engine, builder.engine, alias, base.store)
    return alias
