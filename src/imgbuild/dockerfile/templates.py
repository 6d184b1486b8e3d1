"""The Dockerfile templates, and the filters that quote values against injection."""

import json
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

import jinja2

from imgbuild.core.display import redact
from imgbuild.core.errors import BadInput
from imgbuild.core.files import can_write
from imgbuild.recipe.load import DEFAULT_TEMPLATE, read
from imgbuild.recipe.values import split_on_own_name
from imgbuild.recipe.workspace import LIBRARY, Workspace, private_scripts
from imgbuild.store.records import MEMOS, program_digest
from imgbuild.store.store import Store


def fill(
    workspace: Workspace, name: str, store: Store | None, **values: object
) -> tuple[str, dict[str, bytes]]:
    """Render a template. Return its text, and the source of each template that it loaded.

    With a store, compiled templates are cached there.
    """
    loaded = {}

    def load(other: str) -> str:
        source = read(workspace, other)
        loaded[other] = source.encode()
        return source

    return _render(load, name, store, values), loaded


def fill_standard(
    workspace: Workspace, without: Collection[str], store: Store | None, **values: object
) -> str:
    """Return the Dockerfile that the built-in templates give. Those in `without` are left empty."""
    library = Workspace(LIBRARY, workspace.revision)

    def load(name: str) -> str:
        return "" if name in without else read(library, name)

    return _render(load, DEFAULT_TEMPLATE, store, values)


def _render(
    load: Callable[[str], str], name: str, store: Store | None, values: Mapping[str, object]
) -> str:
    environment = _environment(load)
    if store and can_write(folder := store.root / MEMOS / "templates"):
        folder.mkdir(parents=True, exist_ok=True)
        # The compiled code also depends on the environment's filters and options.
        environment.bytecode_cache = jinja2.FileSystemBytecodeCache(
            str(folder), f"%s-{program_digest()[:16]}"
        )
    with _reporting_errors(name):
        text = environment.get_template(name).render(**values)
    return re.sub(r"\n{3,}", "\n\n", text)


@contextmanager
def _reporting_errors(name: str) -> Iterator[None]:
    """Turn Jinja's errors into messages for the user."""
    try:
        yield
    except jinja2.TemplateSyntaxError as error:
        raise BadInput(f"{error.name}:{error.lineno}: {error.message}") from None
    except jinja2.TemplateError as error:
        raise BadInput(f"{name} or a template that it uses cannot be rendered: {error}") from None


def _environment(load: Callable[[str], str]) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(load),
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
        "script": _script,
    }
    return environment


def _one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f\x85\u2028\u2029]", text):
        raise BadInput(f"{text!r} is not allowed in a Dockerfile, since it is not one line")
    return text


def _shell_words(words: str | Iterable[str]) -> str:
    return shlex.join(map(_one_line, [words] if isinstance(words, str) else words))


def _quoted(text: str) -> str:
    """Return text in a Dockerfile's double quotes, in which no variable is expanded."""
    return '"' + re.sub(r'[\\"$]', r"\\\g<0>", _one_line(text)) + '"'


def _assignment(name: str, value: str) -> str:
    """Return NAME="VALUE" for ENV. Only $NAME itself is expanded, so a path can be extended."""
    pieces = split_on_own_name(name, value)
    return f'{name}="' + f"${{{name}}}".join(_quoted(piece)[1:-1] for piece in pieces) + '"'


def _script(name: str) -> str:
    """Return the file that `m.scripts(NAME)` mounts: imgbuild's if it has one, else the user's."""
    name = name if "/" in name else f"build/{name}"
    return private_scripts().get(name, name)


def _merged(*mappings: Mapping[str, str]) -> dict[str, str]:
    return {key: value for mapping in mappings for key, value in mapping.items()}
