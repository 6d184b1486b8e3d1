"""The base image, as a kind of input."""

from collections.abc import Iterable

from imgbuild.core.errors import MissingResource
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.base.pins import check_platform, pin_base
from imgbuild.inputs.kind import Kind
from imgbuild.inputs.layout import Layouts
from imgbuild.recipe.lock import BasePin
from imgbuild.recipe.release import Release


class Base(Kind):
    _layer_count = 0

    @classmethod
    def entries(cls, release: Release) -> Iterable[str]:
        return ["base"]

    def lock(self) -> None:
        self.draft.base = self.findings.attempt("base", self._pin)

    def describe(self, layouts: Layouts) -> None:
        layouts.base_layers = self._layer_count

    def _pin(self) -> BasePin:
        origins = self.origins
        pin = pin_base(self.release, self.kept("base"), origins.engine, offline=origins.offline)
        try:
            check_platform(origins.base(pin))
            self._layer_count = len(origins.base(pin).layers())
        except MissingResource as error:
            detail = f"its platform was not checked: {error.message}"
            self.findings.warn(Warn.GATED_LATER, "base", detail)
        else:
            pinned_by = "digest" if pin.digest else "local image"
            self.findings.ok("base", f"{pin.image}, {pinned_by} {pin.key[:12]}")
        return pin
