"""An image with too many layers is refused before anything is built."""

from imgbuild.inputs.base import kind
from imgbuild.inputs.base.image import BaseImage


def test_check_counts_the_layers_of_the_base_and_of_each_source(ws, commands, monkeypatch):
    monkeypatch.setattr(kind, "check_platform", lambda _: None)
    commands("touch $OUT/made")
    monkeypatch.setattr(BaseImage, "layers", lambda _: ("",) * 121)
    ws.check()
    monkeypatch.setattr(BaseImage, "layers", lambda _: ("",) * 122)
    error = ws.check(code=2).about("templates")
    assert "126 layers, and Docker allows 125: the base has 122, and r1 adds 4" in error
