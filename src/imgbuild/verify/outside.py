"""The default `arch` gate, from outside an image that has no Python to run its probe."""

from imgbuild.cuda.arch import Arch
from imgbuild.engine.client import Engine
from imgbuild.engine.files import walk
from imgbuild.engine.image import Image
from imgbuild.reports.audit import Audited, Entry, audit_stream
from imgbuild.verify.receipt import State

_LISTS = "etc/imgbuild/built/"


def check_arch(engine: Engine, image: Image, arch: Arch) -> tuple[State, str]:
    built: set[str] = set()
    entries: list[Entry] = []
    for member, content in walk(engine, image):
        if content and member.name.startswith(_LISTS):
            built |= set(content.read().decode(errors="surrogateescape").splitlines())
        elif content:
            entries += audit_stream(f"/{member.name}", content, arch)
    ours = [entry for entry in entries if entry.path in built]
    if problems := list(filter(None, map(_problem, ours))):
        return "fail", "\n".join(problems)
    units = sum(entry.units for entry in ours if isinstance(entry, Audited))
    return "pass", f"ours: {units} that can run" if units else "ours: no CUDA code"


def _problem(entry: Entry) -> str | None:
    if not isinstance(entry, Audited):
        return f"{entry.path} cannot be read: {entry.error}"
    if entry.unrunnable:
        targets = ", ".join(entry.targets)
        return (
            f"{entry.path}: {entry.unrunnable} of {entry.units} units cannot run; it has {targets}"
        )
    return None
