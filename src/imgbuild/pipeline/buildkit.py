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
    rendering: Rendering
    builder: Builder
    base: BaseImage
    """On the engine that receives the image, which need not be the builder's."""
    scratch: Path
    artifacts: Mapping[str, Entry] = field(default_factory=dict)
    """By source. Each takes the place of that source's compile."""
    worker: str | None = None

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
        """Build an image on the builder's own engine. `driver` is its newest CUDA version."""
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
        """Run a stage that no release is made from.

        It may be `added` to the Dockerfile, and read more `files` and `inputs`. Its own files go
        into the folder `output`, or the image `tag`.
        """
        write_files(self.scratch, {"Dockerfile": f"{self._dockerfile}\n{added}".encode()})
        new = {name: content for name, content in files.items() if name not in self.rendering.files}
        write_files(self._context, new)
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
        """How the builder names the base: by its alias on an engine, else as a context."""
        return _give_base(self.base, self.builder, self.scratch)

    def _run(
        self,
        flags: Sequence[str],
        inputs: Mapping[str, str],
        cached: StepTest | None,
        observer: Observer | None,
    ) -> None:
        base = "--build-context=base" if self.builder.name else "--build-arg=BASE"
        self.builder.build(
            self._context,
            [f"--platform={self.base.platform}", f"{base}={self.base_name}", *flags],
            self._inputs | dict(inputs),
            self._log,
            cached=cached,
            observer=observer,
        )

    def _secrets(self, **values: str) -> list[str]:
        """Return the flags for settings that must not be part of the cache key."""
        given = {name: value.encode() for name, value in values.items() if value}
        folder = write_files(self.scratch / "secrets", given)
        return [csv_option("secret", id=name, src=folder / name) for name in given]

    @cached_property
    def _log(self) -> Path:
        recipe = self.plan.recipe
        what = f"worker-{slug(self.worker)}" if self.worker else "build"
        return recipe.workspace.log(recipe.name, what)

    @cached_property
    def _dockerfile(self) -> str:
        stages = self.plan.compile_stages
        hashes = {stages[source]: entry.sha256 for source, entry in self.artifacts.items()}
        return artifacts.with_artifacts(self.rendering.files["Dockerfile"].decode(), hashes)

    @cached_property
    def _context(self) -> Path:
        # BuildKit keeps the last upload for each name of this folder, so releases share theirs.
        name = self.plan.recipe.release.name.rpartition("/")[2]
        files = {**self.rendering.files, "Dockerfile": self._dockerfile.encode()}
        return write_files(self.scratch / "context" / name, files)

    @cached_property
    def _inputs(self) -> dict[str, str]:
        return named_contexts(self.store, self.plan, self.artifacts, self._dockerfile)


def _give_base(base: BaseImage, builder: Builder, scratch: Path) -> str:
    """Make the base available to a builder, and return its name there."""
    pin = base.pin
    can_pull = pin.digest and not base.offline
    if builder.name and can_pull:
        return f"docker-image://{pin.reference}"
    elsewhere = builder.engine is not base.engine
    if elsewhere and (can_pull or bases.find(builder.engine, pin, base.platform)):
        return bases.provide(builder.engine, pin, base.platform, offline=base.offline)
    alias = base.provide()
    if builder.name:
        base.engine.docker("save", f"--output={scratch / 'base.tar'}", alias)
        shutil.unpack_archive(scratch / "base.tar", scratch / "base")
        return f"oci-layout://{scratch / 'base'}:{alias.rpartition(':')[2]}"
    if elsewhere and (image := base.engine.image(alias)):
        transfer(image, base.engine, builder.engine, alias, base.store)
    return alias
