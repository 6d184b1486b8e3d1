from pathlib import Path
from typing import Any

import click

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.core.display import some
from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.cuda.arch import Arch
from imgbuild.cuda.fatbin import FITS
from imgbuild.image.audit import Audited, Entry, Unreadable, audit_path
from imgbuild.recipe.workspace import Workspace


@cli.command
@click.argument("target", metavar="PATH|IMAGE")
@options.value("--arch", "ARCH", "The GPU: 12.1a, 12.1, 121 or sm_121a.", required=True)
@options.value("--platform", "PLATFORM", "What to pull, for an image that the engine lacks.")
def audit(workspace: Workspace, target: str, arch: str, platform: str | None) -> cli.Answer:
    """Report which CUDA code in a library, wheel, folder or image can run on a GPU.

    Each translation unit is native, PTX-only or unrunnable. An image is read and never run, so it
    can be from any source and for any platform. The exit code is 1 if a unit is unrunnable, or else
    2 if a library cannot be read.
    """
    try:
        gpu = Arch.parse(arch)
    except ValueError as error:
        raise BadInput(f"--arch: {error}") from None
    image_facts: dict[str, Any] = {}
    if Path(target).exists():
        entries = audit_path(Path(target), gpu)
    else:
        entries, image_facts = _audit_image(target, gpu, platform)
    files = [entry for entry in entries if isinstance(entry, Audited)]
    unreadable = [entry for entry in entries if isinstance(entry, Unreadable)]
    if len(entries) == len(unreadable) == 1 and not image_facts:
        raise BadInput(f"{unreadable[0].path} cannot be read: {unreadable[0].error}")

    totals = {key: sum(getattr(file, key) for file in files) for key in ("units", *FITS)}
    parts = []
    if image_facts:
        parts.append(draw.table([(key, _as_text(v)) for key, v in _image_rows(image_facts)]))
    rows = [
        ("units", "native", "PTX-only", "unrunnable", ""),
        *map(_file_row, files),
        (*map(str, totals.values()), f"in all, on {gpu}"),
    ]
    parts.append(draw.table(rows) if files else "There is no CUDA code.")
    parts += [draw.error(f"{entry.path} cannot be read: {entry.error}", "") for entry in unreadable]
    data = {
        "arch": str(gpu),
        **totals,
        "files": [f._asdict() for f in files],
        "unreadable": [u._asdict() for u in unreadable],
    }
    if image_facts:
        data["image"] = image_facts
    code = CheckFailed.exit_code if totals["unrunnable"] else BadInput.exit_code * bool(unreadable)
    return cli.Answer(data, "\n\n".join(parts), code)


def _audit_image(
    reference: str, gpu: Arch, platform: str | None
) -> tuple[list[Entry], dict[str, Any]]:
    """Return the audit of an image's libraries, and facts about the image. Pull it if needed."""
    # Imported late, so that the audit of a file starts faster.
    from imgbuild.engine.client import Engine
    from imgbuild.image.inventory import take_inventory

    engine = Engine()
    is_path = reference.startswith((".", "/")) or reference.endswith((".so", ".whl"))
    image = None if is_path else engine.image(reference)
    if not image and not is_path and ":" in reference and not reference.startswith("localhost/"):
        image = engine.pull(reference, platform)
    if not image:
        raise BadInput(f"there is no file, folder or image {reference}")
    inventory = take_inventory(engine, image, gpu=gpu)
    facts = {"platform": image.platform, "entrypoint": image.entrypoint, "cmd": image.cmd}
    return inventory.cuda, facts | {"torch": inventory.torch, "jit": inventory.jit}


def _image_rows(facts: dict[str, Any]) -> list[tuple[str, Any]]:
    return [*((key, value) for key, value in facts.items() if key != "jit"), *facts["jit"].items()]


def _as_text(value: str | list[str] | tuple[str, ...] | None) -> str:
    return (value if isinstance(value, str) else " ".join(value or ())) or "none"


def _file_row(file: Audited) -> tuple[str, ...]:
    detail = file.path
    if file.unrunnable:
        numbers = some([*map(str, file.unrunnable_units)])
        detail += f"\nunit {numbers}; it has {', '.join(file.targets)}"
    return (*map(str, file[1:5]), detail)
