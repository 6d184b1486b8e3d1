"""Debian packages, as a kind of input."""

from collections.abc import Iterable
from functools import partial

from imgbuild.core.display import plural
from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.apt.packages import Apt, archive_settings, report_upgrades
from imgbuild.inputs.base.kind import Base
from imgbuild.inputs.kind import Kind
from imgbuild.inputs.layout import Layouts
from imgbuild.inputs.origins import Origins
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.release import Release


class AptPackages(Kind):
    after = (Base,)

    @classmethod
    def entries(cls, release: Release) -> Iterable[str]:
        return ["apt"]

    def lock(self) -> None:
        if not self.draft.base:
            return
        kept = self.kept("apt")
        apt = Apt(self.recipe, self.origins.base(self.draft.base))
        pins = self.findings.attempt("apt", partial(apt.lock, kept.apt if kept else None))
        self.draft.apt = pins
        if pins:
            live = "the live mirror, which drops old versions"
            archive = "the snapshot" if self.release.apt.snapshot else live
            self.findings.ok("apt", f"{plural(len(pins.packages), 'package')}, from {archive}")
            report_upgrades(pins, self.findings)

    def describe(self, layouts: Layouts) -> None:
        layouts.apt_settings |= archive_settings(self.recipe)

    @classmethod
    def fetch(cls, origins: Origins, lock: Lock) -> None:
        store = origins.store
        if missing := {name: pin for name, pin in lock.debs.items() if not store.has(pin.sha256)}:
            Apt(origins.recipe, origins.base(lock.base)).fetch(list(missing.values()))
        if wrong := [name for name, pin in missing.items() if not store.has(pin.sha256)]:
            raise CheckFailed(f"SHA-256 mismatch in the apt archive for {', '.join(wrong)}")
