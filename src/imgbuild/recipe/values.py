"""Parses single values, in each of their common spellings."""

import platform
import re
import shlex
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Annotated, Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from imgbuild.cuda.arch import Arch
from imgbuild.recipe.wheel import direct_wheel

_MACHINES = {"amd64": "amd64", "x86_64": "amd64", "x86-64": "amd64", "arm64": "arm64"}
_MACHINES |= {"aarch64": "arm64", "arm64/v8": "arm64"}
_URL = r"(?![\w+.-]+::)[^-\s][^\x00-\x1f\x7f\x85\u2028\u2029]*"
_REF = r"(?![-+]|.*\.\.)[^\x00-\x20\s:~^?*\[\\]+"
# A project's folder, as pip takes one: [-e] [NAME @] [file:]PATH[EXTRAS]
_FOLDER = re.compile(
    r"((-e|--editable)[ =]*)?((?P<name>[\w.-]+) *(\[.*\])? *@ *)?(file:(//)?)?"
    r"(?P<path>\.\.?|[\w.~-]*/[^:;\[]*)(\[.*\])?"
)
_ARCHIVES = (".tar.gz", ".tgz", ".zip", ".txt")
_TEXT_OR_NUMBER = WithJsonSchema({"type": ["string", "number"]})


def matching(pattern: str, what: str) -> Callable[[str], str]:
    """Return a validator for a pattern. Its error says that the text is not `what`."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {what}")
        return text

    return check


def _pattern(pattern: str, what: str) -> AfterValidator:
    return AfterValidator(matching(pattern, what))


def parse_platform(text: str) -> str:
    if machine := _MACHINES.get(text.lower().removeprefix("linux/")):
        return f"linux/{machine}"
    raise ValueError(f"'{text}' is not linux/arm64 or linux/amd64")


def this_platform() -> str:
    return parse_platform(platform.machine())


def parse_size(text: Any) -> Any:
    """Return a size such as `8GiB` in bytes. Every unit is a power of 1024, as in Docker."""
    if not isinstance(text, str):
        return text
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt])(?:i?b|i)?", text.strip().lower())
    if not match or not float(match[1]):
        raise ValueError(f"'{text}' is not a size with a unit, such as 8GiB")
    return int(float(match[1]) * 1024 ** (1 + "kmgt".index(match[2])))


def parse_seconds(text: Any) -> Any:
    """Return a time such as `90s` or `20m` in seconds."""
    if not isinstance(text, str):
        return text
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(s|m|min|h)?", text.strip().lower())
    if not match or not float(match[1]):
        raise ValueError(f"'{text}' is not a time, such as 90s or 20m")
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600}[(match[2] or "s")[0]]


def inner_path(text: str) -> str:
    """Return a normalised relative path. Raise if it could leave its tree or enter `.git`."""
    path = PurePosixPath(text)
    if path.is_absolute() or not path.parts or {"..", ".git"} & {p.lower() for p in path.parts}:
        raise ValueError(f"{text!r} is not a path inside the tree")
    return _line(str(path))


def is_among(path: str, patterns: Iterable[str]) -> bool:
    """Return whether a path matches one of some patterns, or lies in a folder that does."""
    return any(fnmatchcase(path, p) or fnmatchcase(path, f"{p}/*") for p in patterns)


def is_url(text: str) -> bool:
    """Return whether git would take a text for a URL or path, and not for an option or command."""
    return re.fullmatch(_URL, text) is not None


def is_ref(text: str) -> bool:
    return re.fullmatch(_REF, text) is not None


def split_on_own_name(name: str, value: str) -> list[str]:
    """Split a variable's value at each `$NAME` or `${NAME}` that names the variable itself."""
    return re.split(rf"\${name}\b|\$\{{{name}\}}", value)


def _requirement(text: str) -> str:
    try:
        if Requirement(text).url:
            raise ValueError(
                f"'{text}' names a URL. Give a wheel in 'python.packages', or make it a source"
            )
    except InvalidRequirement:
        raise ValueError(f"{text!r} is not a requirement, such as torch==2.13.0") from None
    return text


def _package(text: str) -> str:
    if direct_wheel(text):
        return text
    if (match := _FOLDER.fullmatch(text)) and not match["path"].endswith(_ARCHIVES):
        path = match["path"]
        name = match["name"] or PurePosixPath(path).name.strip(".") or "NAME"
        source = f"sources: {{{name}: {{path: {path}, build: wheel}}}}"
        raise ValueError(f"'{text}' names a folder. Make it a source, as in '{source}'")
    return _requirement(text)


def _image_file(text: str) -> str:
    """Return a normalised absolute path. A final slash stays, since it marks a folder."""
    path = PurePosixPath(_line(text))
    if not text.startswith("/") or ".." in path.parts:
        raise ValueError(f"{text!r} is not an absolute path")
    return "/" + "/".join([*path.parts[1:], ""] if text.endswith("/") else path.parts[1:])


def _label(text: str) -> str:
    if text.startswith("imgbuild."):
        raise ValueError("labels that start with 'imgbuild.' are imgbuild's own")
    return text


def _split_words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


_line = matching(r"[^\x00-\x1f\x7f\x85\u2028\u2029]*", "one line of text")
check_repository = matching(
    r"([a-z0-9.-]+:[0-9]+/)?[a-z0-9]+(([._/]|__|-+)[a-z0-9]+)*",
    "an image repository: lower-case, without a tag",
)

Line = Annotated[str, AfterValidator(_line)]
Text = Annotated[Line, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Name = Annotated[str, _pattern(r"[A-Za-z][A-Za-z0-9_.-]{0,62}", "a plain name")]
Variable = Annotated[str, _pattern(r"[A-Za-z_][A-Za-z0-9_]*", "the name of a variable")]
InnerPath = Annotated[str, AfterValidator(inner_path)]
ImagePath = Annotated[Line, _pattern(r"(?!.*(^|/)\.\.(/|$))~?/.*", "an absolute path")]
Url = Annotated[str, _pattern(_URL, "a git URL or a path")]
WebUrl = Annotated[Line, _pattern(r"(https?|file)://\S+", "an http, https or file URL")]
Ref = Annotated[str, _pattern(_REF, "a branch or tag"), _TEXT_OR_NUMBER]
# A short hash is accepted here, so that the later error can suggest the full one.
GitHash = Annotated[
    str, AfterValidator(str.lower), _pattern(r"[0-9a-f]{4,40}", "a git hash"), _TEXT_OR_NUMBER
]
FullHash = Annotated[str, _pattern(r"[0-9a-f]{40}", "a full git hash")]
Sha256 = Annotated[
    str,
    AfterValidator(lambda text: text.lower().removeprefix("sha256:")),
    _pattern(r"[0-9a-f]{64}", "a SHA-256 of 64 digits"),
]
FileName = Annotated[str, _pattern(r"[A-Za-z0-9][A-Za-z0-9._+%!~:-]*", "a package's file name")]
Repository = Annotated[str, AfterValidator(check_repository)]
ImageReference = Annotated[
    str,
    AfterValidator(lambda text: re.sub(r"@.*", lambda match: match[0].lower(), text)),
    _pattern(
        r"[a-z0-9][A-Za-z0-9._/:-]*(@sha256:[0-9a-f]{64})?", "an image, with a whole digest or none"
    ),
]
Platform = Annotated[str, AfterValidator(parse_platform)]
CudaArch = Annotated[str, AfterValidator(lambda text: str(Arch.parse(text))), _TEXT_OR_NUMBER]
CudaTarget = Annotated[str, _pattern(r"(sm|compute)_\d{2,3}[af]?", "a target such as sm_100f")]
Reason = Annotated[Line, _pattern(r".*\S.*", "a reason")]
PackageVersion = Annotated[str, AfterValidator(lambda text: str(Version(text))), _TEXT_OR_NUMBER]
Size = Annotated[int, BeforeValidator(parse_size), WithJsonSchema({"type": "string"})]
Seconds = Annotated[float, BeforeValidator(parse_seconds), _TEXT_OR_NUMBER]
MajorMinor = Annotated[str, _pattern(r"\d\.\d{1,2}", "a version such as 3.12"), _TEXT_OR_NUMBER]
CudaVersion = Annotated[str, _pattern(r"\d\d\.\d", "a version such as 13.0"), _TEXT_OR_NUMBER]
PythonRequirement = Annotated[Line, AfterValidator(_requirement)]
PythonPackage = Annotated[Line, AfterValidator(_package)]
ImageFile = Annotated[str, AfterValidator(_image_file)]
Label = Annotated[str, _pattern(r"\w[\w./-]*", "the name of a label"), AfterValidator(_label)]
User = Annotated[str, _pattern(r"\w[\w.-]*(:\w[\w.-]*)?", "a user, or USER:GROUP"), _TEXT_OR_NUMBER]
Project = Annotated[
    str,
    _pattern(r"[A-Za-z0-9][A-Za-z0-9._-]*", "a package's name"),
    AfterValidator(canonicalize_name),
]
Deb = Annotated[str, _pattern(r"[a-z0-9][a-z0-9+.-]+(=[A-Za-z0-9.+:~-]+)?", "an apt package")]
Words = Annotated[
    tuple[Line, ...], BeforeValidator(_split_words, json_schema_input_type=str | tuple[Text, ...])
]


def as_enabled(value: Any) -> Any:
    """Read a plain `true` or `false` as a mapping with the key `enabled`."""
    return {"enabled": value} if isinstance(value, str | bool) else value
