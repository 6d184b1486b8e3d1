"""A rendering on one builder: its base, inputs and resources there, and the calls to BuildKit."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from imgbuild.context import Context
from imgbuild.core import events
from imgbuild.core.display import plural, size
from imgbuild.core.errors import BuildFailed
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile import artifacts
from imgbuild.dockerfile.inputs import stage_name
from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.render import Rendering
from imgbuild.dockerfile.syntax import read_stages
from imgbuild.engine import bases, resources
from imgbuild.engine.builder import Builder
from imgbuild.engine.image import Image
from imgbuild.engine.layer_order import is_misordered
from imgbuild.engine.options import csv_option
from imgbuild.engine.progress import Observer, StepTest
from imgbuild.engine.transfer import transfer
from imgbuild.inputs.git.objects import Objects
from imgbuild.pipeline import budget, disk
from imgbuild.pipeline.deletions import TrimmedBase
from imgbuild.pipeline.inputs import from_store, write_files
from imgbuild.pipeline.last_build import locks_built_on
from imgbuild.recipe.load import read
from imgbuild.store.compiled import Entry

_IMAGE_STAGE = "imgbuild.image"


@dataclass(frozen=True)
class Run:
    context: Context
    rendering: Rendering
    builder: Builder
    scratch: Path
    artifacts: Mapping[str, Entry] = field(default_factory=dict)
    """By source. Each takes the place of that source's compile."""
    worker: str | None = None

    @property
    def plan(self) -> Plan:
        return self.rendering.plan

    def check_disk(self, compiles: Collection[str], *, cached: bool) -> None:
        store = self.context.store
        builder = self.builder
        earlier = locks_built_on(builder.engine, store) if cached else []
        # A standalone builder keeps each layer as an archive too.
        is_containerd = bool(builder.name) or builder.engine.uses_containerd
        copies = 0 if self.worker else disk.copies_of_image(is_containerd=is_containerd)
        needed = disk.estimate(self.plan, store, earlier, compiles, copies)
        disk.check_disk(needed, self._resources.free_disk)

    def budget(self, asked: int | None, *, check: bool) -> int:
        release = self.context.release
        has = self._resources
        if check:
            budget.check_memory(release, has, None if self.builder.name else self.builder.engine)
        jobs = budget.jobs_that_fit(release, has, asked)
        room = f"{plural(has.cores, 'core')}, {size(has.free_memory)} of memory free"
        place = f" on {self.worker}" if self.worker else ""
        events.note(f"{plural(jobs, 'job')}{place}: {room}")
        return jobs

    def trimmed_base(self, flags: Sequence[str], *, reuse: bool) -> str:
        def build(stage: str, tag: str) -> Image:
            return self._build_there(tag, [f"--target={stage}", *flags])

        trimmed = TrimmedBase(self.rendering, self.builder, self._base, build, self.scratch)
        return trimmed.provide(self.context.scratch_tag("deletions"), reuse=reuse)

    def build(
        self,
        tag: str,
        flags: Sequence[str],
        *,
        jobs: int = 1,
        driver: str = "",
        cached: StepTest | None = None,
        observer: Observer | None = None,
    ) -> Image:
        context = self.context
        builder = self.builder
        flags = [*flags, *self._secrets(jobs=str(jobs), driver=driver)]
        image = self._build_there(tag, flags, cached, observer)
        if self._is_misordered(image):
            events.note("Docker wrote a layer in an unusual order, so the layers are copied again")
            again = [] if "--no-cache" in flags else [f"--no-cache-filter={_IMAGE_STAGE}"]
            image = self._build_there(tag, [*flags, *again], cached, observer)
            if self._is_misordered(image):
                events.warn(
                    Warn.IDENTITY,
                    "a layer is still in an unusual order. Its files are right, but other builds "
                    "of this release will have another identity",
                )
        if builder.engine is not context.engine:
            return transfer(image, builder.engine, context.engine, tag, context.store)
        return image

    def build_top_layers(self, tag: str) -> Image:
        """An image of the layers that Python files can change, from the builder's cache alone."""
        flags = ["--target=changing-layers", *self._secrets(jobs="1")]
        return self._build_there(tag, flags, cached=lambda _: True)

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
        """Run a stage that no release is made from. It may be `added` to the Dockerfile, and read
        more `files` and `inputs`. Its files go into the folder `output`, or the image `tag`."""
        dockerfile = f"{self._dockerfile}\n{added}".encode()
        write_files(self.scratch, {"Dockerfile": dockerfile})
        write_files(
            self._context, {n: f for n, f in files.items() if n not in self.rendering.files}
        )
        flags = [*flags, f"--file={self.scratch / 'Dockerfile'}", f"--target={target}"]
        flags += self._secrets(jobs=str(jobs))
        if tag:
            flags.append(self.builder.image_output(tag))
        elif output:
            flags.append(csv_option("output", type="local", dest=output))
        else:
            flags.append("--output=type=cacheonly")
        compiling = {stage.name for stage in read_stages(added) if stage.compiles}
        self._call(flags, inputs, compiling, cached, observer)

    def _call(
        self,
        flags: Sequence[str],
        inputs: Mapping[str, str],
        compiling: Collection[str],
        cached: StepTest | None,
        observer: Observer | None,
    ) -> None:
        base = "--build-context=base" if self.builder.name else "--build-arg=BASE"
        replaced = {self.plan.compile_stages[source] for source in self.artifacts}
        self.builder.build(
            self._context,
            [f"--platform={self.plan.lock.platform}", f"{base}={self._base}", *flags],
            self._inputs | dict(inputs),
            self._log,
            compiling={*self.rendering.compiling, *compiling} - replaced,
            cached=cached,
            observer=observer,
        )

    def _build_there(
        self,
        tag: str,
        flags: Sequence[str],
        cached: StepTest | None = None,
        observer: Observer | None = None,
    ) -> Image:
        """Leave the image on the builder's own engine."""
        builder = self.builder
        self._call([*flags, builder.image_output(tag)], {}, (), cached, observer)
        image = builder.engine.image(tag)
        if not image:
            raise BuildFailed(f"the build succeeded but did not produce {tag}", f"See {self._log}")
        return image

    def _is_misordered(self, image: Image) -> bool:
        builder = self.builder
        count = len(self.plan.layers) + 1  # The lock has a layer too.
        return not builder.name and is_misordered(builder.engine, image, count, self.context.store)

    def _secrets(self, **values: str) -> list[str]:
        """Flags for settings that must not be part of the cache key."""
        given = {name: value.encode() for name, value in values.items() if value}
        folder = write_files(self.scratch / "secrets", given)
        return [csv_option("secret", id=name, src=folder / name) for name in given]

    @cached_property
    def _resources(self) -> resources.Resources:
        script = read(self.context.recipe.workspace, "build/lib/host/resources.sh")
        platform = self.plan.lock.platform
        return resources.measure(self.builder, self._base, platform, script, self.scratch)

    @cached_property
    def _log(self) -> Path:
        what = f"worker-{stage_name(self.worker)}" if self.worker else "build"
        return self.context.recipe.workspace.log(self.context.recipe.name, what)

    @cached_property
    def _dockerfile(self) -> str:
        stages = self.plan.compile_stages
        hashes = {stages[source]: entry.sha256 for source, entry in self.artifacts.items()}
        return artifacts.with_artifacts(self.rendering.files["Dockerfile"].decode(), hashes)

    @cached_property
    def _context(self) -> Path:
        """BuildKit keeps the last inputs for each name of this folder, so releases share them."""
        name = self.context.release.name.rpartition("/")[2]
        files = {**self.rendering.files, "Dockerfile": self._dockerfile.encode()}
        return write_files(self.scratch / "context" / name, files)

    @cached_property
    def _inputs(self) -> dict[str, str]:
        store = self.context.store
        inputs = from_store(Objects(store), self.plan)
        for source, entry in self.artifacts.items():
            name = artifacts.input_of(self.plan.compile_stages[source])
            # A new name for each file, or BuildKit would reuse its copy of a corrupt one.
            file = f"{store.path(entry.sha256).stat().st_ino}.tar"
            inputs[name] = str(store.lay_out([(entry.sha256, file)]))
        return inputs

    @cached_property
    def _base(self) -> str:
        """How the builder names the base: by its alias on an engine, else as a context."""
        context = self.context
        builder = self.builder
        pin = self.plan.lock.base
        if builder.name and pin.digest and not context.offline:
            return f"docker-image://{pin.reference}"
        elsewhere = builder.engine is not context.engine
        platform = context.release.platform
        can_pull = pin.digest and not context.offline
        if elsewhere and (can_pull or bases.find(builder.engine, pin, platform)):
            return bases.provide(builder.engine, pin, platform, offline=context.offline)
        alias = context.base(pin)
        if builder.name:
            context.engine.docker("save", f"--output={self.scratch / 'base.tar'}", alias)
            shutil.unpack_archive(self.scratch / "base.tar", self.scratch / "base")
            return f"oci-layout://{self.scratch / 'base'}:{alias.rpartition(':')[2]}"
        if elsewhere and (image := context.engine.image(alias)):
            transfer(image, context.engine, builder.engine, alias, context.store)
        return alias
