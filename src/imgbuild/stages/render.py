"""A plan as a Dockerfile and the small files that it mounts."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping

import jinja2

from imgbuild.display import redact
from imgbuild.errors import BadInput
from imgbuild.recipe.load import read
from imgbuild.recipe.values import around_itself
from imgbuild.recipe.workspace import Workspace
from imgbuild.stages.plan import Plan

_SCRIPT = re.compile(r"\bsource=((?:build|fetch|gates|images)/[^,\s]+)")


def render(plan: Plan) -> dict[str, bytes]:
    """The files of the context by name, all but those that only a fetch stage for a tree reads."""
    workspace = plan.recipe.workspace
    dockerfile = _dockerfile(plan)
    files = {"Dockerfile": dockerfile, "lock.json": plan.lock.text()}
    files |= {name: read(workspace, name) for name in _SCRIPT.findall(dockerfile)}
    for build in plan.builds:
        if build.settings.run:
            files[f"run/{build.name}.sh"] = "\n".join(build.settings.run) + "\n"
    for debs in plan.debs:
        files[debs.listing] = "".join(f"{pin.sha256}/{pin.file}\n" for pin in debs.pins.values())
    for wheels in plan.wheels:
        lines = (f"{pin.sha256} {name} {pin.file}\n" for name, pin in wheels.pins.items())
        files[wheels.listing] = "".join(lines)
    return {name: content.encode() for name, content in files.items()}


def _dockerfile(plan: Plan) -> str:
    name = plan.recipe.template
    try:
        template = _environment(plan.recipe.workspace).get_template(name)
        text = template.render(plan=plan, release=plan.recipe.release, lock=plan.lock)
    except jinja2.TemplateSyntaxError as error:
        raise BadInput(f"{error.name}:{error.lineno}: {error.message}") from None
    except jinja2.TemplateError as error:
        raise BadInput(f"{name} or a template that it uses cannot be rendered: {error}") from None
    return re.sub(r"\n{3,}", "\n\n", text)


def _environment(workspace: Workspace) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: read(workspace, name)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "sh": _shell_words,
        "json": lambda words: json.dumps(list(words)),
        "quoted": _quoted,
        "assignment": _assignment,
        "merged": _merged,
        "redacted": redact,
    }
    return environment


def _one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f\x85\u2028\u2029]", text):
        raise BadInput(f"{text!r} cannot stand in a Dockerfile, since it is not one line")
    return text


def _shell_words(words: str | Iterable[str]) -> str:
    return shlex.join(map(_one_line, [words] if isinstance(words, str) else words))


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"$]', r"\\\g<0>", _one_line(text)) + '"'


def _assignment(name: str, value: str) -> str:
    """Only a variable's own name is expanded, so that a path can be added to."""
    pieces = around_itself(name, value)
    return f'{name}="' + f"${{{name}}}".join(_quoted(piece)[1:-1] for piece in pieces) + '"'


def _merged(*mappings: Mapping[str, str]) -> dict[str, str]:
    return {key: value for mapping in mappings for key, value in mapping.items()}
