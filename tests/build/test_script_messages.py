"""What the scripts of stages tell the user."""

import re

from imgbuild.engine.progress import MESSAGE
from support.workspace import PROJECT


def test_every_warning_of_a_script_has_a_kind_from_the_table():
    files = [path for top in ("build", "fetch", "images") for path in (PROJECT / top).rglob("*")]
    texts = (path.read_text() for path in files if path.is_file() and path.suffix != ".pyc")
    warnings = [line for text in texts for line in re.findall("imgbuild: warning.*", text)]
    assert warnings and [line for line in warnings if not MESSAGE.match(line)] == []
