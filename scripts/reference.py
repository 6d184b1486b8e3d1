"""Writes the reference's tables from the commands and the models, between their comments."""

import re
from collections.abc import Iterator
from inspect import cleandoc
from itertools import chain
from pathlib import Path

import click
from pydantic.fields import FieldInfo

from imgbuild.cli.main import COMMANDS, imgbuild
from imgbuild.core.doubts import KINDS
from imgbuild.core.warning_kinds import Warn
from imgbuild.recipe.model import Model, model_in
from imgbuild.recipe.patch import EditList
from imgbuild.recipe.release import Release
from imgbuild.recipe.schema import descriptions

PAGES = Path(__file__).parents[1] / "docs/reference"
_PART = re.compile(r"(?s)(<!-- (\w+): written by scripts/reference.py -->\n).*?(?=<!-- end -->)")


def commands() -> Iterator[str]:
    for name in COMMANDS:
        command = imgbuild.get_command(click.Context(imgbuild), name)
        assert command
        context = click.Context(command)
        usage = " ".join(filter(None, command.collect_usage_pieces(context)[1:]))
        synopsis = f"imgbuild {name} {usage}".strip()
        yield f"### {name}\n\n`{synopsis}`\n\n{cleandoc(command.help or '')}\n"
        options = (p for p in command.params if isinstance(p, click.Option))
        own = (option for option in options if option.name not in ("as_json", "folder", "verbose"))
        if rows := [record for option in own if (record := option.get_help_record(context))]:
            yield "| Option | |\n|---|---|"
            yield from (f"| `{flags}` | {text.partition('  [')[0]} |" for flags, text in rows)
            yield ""


def keys(model: type[Model], title: str, seen: dict[type[Model], str]) -> Iterator[str]:
    seen[model] = title
    yield f"### {title}\n\n{cleandoc(model.__doc__ or '')}\n\n| Key | |\n|---|---|"
    inner = []
    texts = descriptions(model)
    for name, field in model.model_fields.items():
        key = field.alias or name
        text = f"{texts[key]}{_default(field, texts[key])}"
        if held := model_in(field.annotation):
            path = key if model in (Release, EditList) else f"{title}.{key}"
            path += ".NAME" if str(field.annotation).startswith("dict") else ""
            if held not in seen:
                seen[held] = path
                inner.append((held, path))
            text += f" See [{seen[held]}](#{seen[held].replace('.', '').lower()})."
        yield f"| `{key}` | {text} |"
    yield ""
    for held, path in inner:
        yield from keys(held, path, seen)


def _default(field: FieldInfo, description: str) -> str:
    if field.is_required():
        return " Required."
    is_plain = field.default and isinstance(field.default, str | int)
    shown = is_plain and "Default" not in description
    return f" Default: `{str(field.default).lower()}`." if shown else ""


def doubts() -> Iterator[str]:
    yield "| Kind | A case is | Accepting it says |\n|---|---|---|"
    yield from (f"| `{kind}` | {case} | {meaning} |" for kind, (case, meaning) in KINDS.items())


def warnings() -> Iterator[str]:
    yield "| `warning` in the JSON | Why the build may go on |\n|---|---|"
    yield from (f"| `{kind.name}` | {kind.value} |" for kind in Warn)


def filled(page: str) -> str:
    """Return a page's text, with its generated parts up to date."""
    seen: dict[type[Model], str] = {}
    parts = {
        "commands": commands(),
        "keys": chain(keys(Release, "Release", seen), keys(EditList, "Edit list", seen)),
        "doubts": doubts(),
        "warnings": warnings(),
    }
    return _PART.sub(lambda part: "\n".join([part[1], *parts[part[2]]]).rstrip() + "\n\n", page)


if __name__ == "__main__":
    for path in PAGES.glob("*.md"):
        path.write_text(filled(path.read_text()))
