"""The arguments of FetchContent_Declare, FetchContent_Populate and ExternalProject_Add."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby, islice

from imgbuild.inputs.cmake.downloads.shell import network_program
from imgbuild.inputs.cmake.reader.conditions import is_false
from imgbuild.inputs.cmake.reader.scope import items
from imgbuild.inputs.cmake.reader.syntax import Command, by_keyword
from imgbuild.inputs.cmake.reader.values import UNKNOWN, UNSET, alternatives, if_set, shown

DECLARING = ("fetchcontent_declare", "fetchcontent_populate", "externalproject_add")

_MAX_CHOICES = 3
# Settings of git that change no file of a checkout on Linux.
_HARMLESS = ("advice.", "http.", "core.longpaths=", "core.autocrlf=false", "core.autocrlf=input")
_REPOSITORIES = ("SVN_REPOSITORY", "HG_REPOSITORY", "CVS_REPOSITORY")
_ORIGIN = ("GIT_REPOSITORY", "GIT_TAG", "URL", "URL_HASH", "URL_MD5", "DOWNLOAD_COMMAND")
_OTHER_VCS = (*_REPOSITORIES, "SVN_REVISION", "HG_TAG", "CVS_MODULE", "CVS_TAG")
_STEPS = ("UPDATE_COMMAND", "PATCH_COMMAND")
FROM_WHERE = (*_ORIGIN, *_OTHER_VCS)
"""The keywords that say where a dependency is downloaded from."""
DECISIVE = (*FROM_WHERE, *_STEPS, "GIT_SUBMODULES", "GIT_SUBMODULES_RECURSE")
"""The keywords that decide which files a dependency has."""
# Every keyword. Those that are not decisive say how to download, or what CMake does with the
# folder.
_KEYWORD = re.compile(
    rf"""{"|".join(DECISIVE)}
    | GIT_(SHALLOW|PROGRESS|CONFIG|REMOTE_NAME|REMOTE_UPDATE_STRATEGY)
    | DOWNLOAD_(NAME|NO_EXTRACT|NO_PROGRESS|EXTRACT_TIMESTAMP) | (INACTIVITY_)?TIMEOUT
    | (HTTP|SVN)_(USERNAME|PASSWORD|HEADER|TRUST_CERT) | TLS_(VERIFY|VERSION|CAINFO) | NETRC(_FILE)?
    | UPDATE_DISCONNECTED | (SOURCE|BINARY|SUBBUILD|INSTALL|TMP|STAMP|DOWNLOAD)_DIR | SOURCE_SUBDIR
    | PREFIX | QUIET | SYSTEM | EXCLUDE_FROM_ALL | OVERRIDE_FIND_PACKAGE | FIND_PACKAGE_ARGS
    | (CONFIGURE|BUILD|INSTALL|TEST|CMAKE)_COMMAND | CMAKE_(CACHE_(DEFAULT_)?)?ARGS
    | CMAKE_GENERATOR(_PLATFORM|_TOOLSET|_INSTANCE)? | CONFIGURE_HANDLED_BY_BUILD
    | BUILD_(IN_SOURCE|ALWAYS) | (BUILD|INSTALL)_(BYPRODUCTS|JOB_SERVER_AWARE)
    | TEST_(BEFORE_INSTALL|AFTER_INSTALL|EXCLUDE_FROM_MAIN) | [A-Z]+_ENVIRONMENT_MODIFICATION
    | (LOG|USES_TERMINAL)_[A-Z_]+ | DEPENDS | (INDEPENDENT_)?STEP_TARGETS | LIST_SEPARATOR""",
    re.VERBOSE,
)
_TAKES_MANY = re.compile(
    r"URL|GIT_SUBMODULES|GIT_CONFIG|HTTP_HEADER|DEPENDS|SVN_REVISION"
    r"|.*_(COMMAND|ARGS|BYPRODUCTS|TARGETS|MODIFICATION)"
)
_ARCHIVE_URLS = (
    r"(https://)codeload\.(github\.com/[^/]+/[^/]+)/(?:tar\.gz|zip)/(?:refs/\w+/)?(.+)",
    r"(https?://)(.+?)/-/archive/(.+)/[^/]+\.(?:tar\.gz|tar\.bz2|zip)",
    r"(https?://)([^/]+/.+?)/archive/(?:refs/\w+/)?(.+)\.(?:tar\.gz|zip)",
)


@dataclass(frozen=True)
class Declared:
    """A dependency as CMake declares it. None stands for a value that cannot be determined."""

    name: str
    where: str
    origin: str
    """The arguments that say what is downloaded. Empty if nothing is."""
    url: str | None = None
    tag: str | None = None
    is_archive: bool = False
    """Whether `url` and `tag` were read from the URL of an archive."""
    decisive: tuple[tuple[str, str], ...] = ()
    """Each keyword that decides its files, with its words."""
    submodules: tuple[str, ...] | None = None
    recurse: bool = True
    patch: tuple[tuple[str, ...], ...] = ()
    """The commands of its UPDATE_COMMAND and PATCH_COMMAND."""
    source_dir: str | None = None
    source_subdir: str = ""
    takes_source_dir: bool = False
    """Whether FETCHCONTENT_SOURCE_DIR_<NAME> takes the place of its download."""
    may_be_installed: bool = False
    """Whether CMake first looks for it with `find_package`."""
    is_listed: bool = True
    """Whether it is a git or URL download in one of the files that the release lists."""
    has_address: bool = True
    """False if its address comes from a variable that neither the trees nor the release set."""
    unclear: str = ""
    """Why its files cannot be determined, even with a commit from the release."""
    ignored: tuple[str, ...] = ()
    """The arguments that have no effect here."""

    def or_else(self, rival: "Declared") -> "Declared":
        """Return one declaration that covers both this one and a rival.

        CMake keeps the first declaration that it meets, but the reader cannot tell which branch
        runs. So whatever differs between the two becomes unknown.
        """
        unclear = self.unclear or rival.unclear
        if self.patch != rival.patch:
            unclear = f"it is patched differently at {rival.where}, and either may be used"
        submodules = None
        if self.submodules is not None and rival.submodules is not None:
            submodules = tuple(sorted({*self.submodules, *rival.submodules}))
        own, other = dict(self.decisive), dict(rival.decisive)
        return replace(
            self,
            decisive=tuple(
                (keyword, own[keyword] if own.get(keyword) == other.get(keyword) else UNKNOWN)
                for keyword in DECISIVE
                if keyword in own or keyword in other
            ),
            origin=" or ".join(dict.fromkeys([*self.origin.split(" or "), rival.origin])),
            url=self.url if self.url == rival.url else None,
            tag=self.tag if self.tag == rival.tag else None,
            submodules=submodules,
            recurse=self.recurse or rival.recurse,
            takes_source_dir=self.takes_source_dir and rival.takes_source_dir,
            has_address=self.has_address or rival.has_address,
            unclear=unclear,
        )


def read_declaration(command: Command, words: list[str], *, is_listed: bool) -> Declared:
    """Return the dependency that a command declares.

    A variable that stands for whole arguments may have several values. Each is read, and the
    results are combined.
    """
    name, *arguments = words
    strays = _unknown_arguments(_grouped(arguments))
    choices = (word for word in strays if len(alternatives(word)) > 1)
    variants = [arguments]
    for choice in islice(dict.fromkeys(choices), _MAX_CHOICES):
        variants = [
            [item for word in variant for item in (items(text) if word == choice else [word])]
            for variant in variants
            for text in alternatives(choice.replace(UNSET, ""))
        ]
    grouped = map(_grouped, variants)
    declarations = [_read(command, name, variant, is_listed=is_listed) for variant in grouped]
    return reduce(Declared.or_else, [dep for dep in declarations if dep.origin] or declarations[:1])


def has_address(words: list[str]) -> bool:
    """Return whether a declaration has an address to download from.

    Unset variables must already be empty in `words`.
    """
    arguments = _grouped(words)
    keywords = ("URL", "GIT_REPOSITORY", *_REPOSITORIES)
    addresses = (word for keyword in keywords for word in arguments.get(keyword, ()) if word)
    return "DOWNLOAD_COMMAND" in arguments or any(not word.startswith("/") for word in addresses)


def _grouped(arguments: list[str]) -> dict[str, list[str]]:
    return by_keyword(arguments, set(filter(_KEYWORD.fullmatch, arguments)))


def _unknown_arguments(arguments: dict[str, list[str]]) -> list[str]:
    """Return the words that belong to no keyword."""
    return [
        word
        for keyword, values in arguments.items()
        if not _TAKES_MANY.fullmatch(keyword)
        for word in (values[1:] if keyword else values)
    ]


def _read(
    command: Command, name: str, arguments: dict[str, list[str]], *, is_listed: bool
) -> Declared:
    """Return the declaration for one set of arguments, which are grouped by keyword."""
    extra = _unknown_arguments(arguments)
    submodules = arguments.get("GIT_SUBMODULES", [UNKNOWN])
    settings = [s for s in arguments.get("GIT_CONFIG", ()) if not s.lower().startswith(_HARMLESS)]
    is_on_disk = (_first(arguments, "URL") or "").startswith(("/", "file://"))
    declared = Declared(
        name=name.lower(),
        where=command.where,
        origin="" if is_on_disk and not is_listed else _origin(arguments),
        decisive=tuple(_decisive(arguments)),
        submodules=None if UNKNOWN in "".join(submodules) else tuple(filter(None, submodules)),
        recurse=not is_false(_first(arguments, "GIT_SUBMODULES_RECURSE") or "ON"),
        patch=tuple(step for keyword in _STEPS for step in _commands(arguments.get(keyword, []))),
        source_dir=_first(arguments, "SOURCE_DIR"),
        source_subdir=_first(arguments, "SOURCE_SUBDIR") or "",
        takes_source_dir=command.name == "fetchcontent_declare",
        may_be_installed="FIND_PACKAGE_ARGS" in arguments,
        is_listed=is_listed and bool(arguments.keys() & {"GIT_REPOSITORY", "URL"}),
        unclear="one of its arguments has no known value" if UNKNOWN in "".join(extra) else "",
        ignored=tuple(shown(word) for word in [*extra, *settings] if word and UNKNOWN not in word),
    )
    return _with_pin(declared, arguments)


def _first(arguments: dict[str, list[str]], keyword: str) -> str | None:
    return next(iter(arguments.get(keyword, ())), None)


def _decisive(arguments: dict[str, list[str]]) -> Iterator[tuple[str, str]]:
    """Yield each decisive keyword and its value, spelled as in build/lib/compiler/pins.cmake."""
    for keyword in filter(arguments.__contains__, DECISIVE):
        text = " ".join(" ".join(arguments[keyword]).replace(";", " ").split())
        if text or keyword == "GIT_SUBMODULES":
            yield keyword, text or "(none)"


def _origin(arguments: dict[str, list[str]]) -> str:
    """Return the arguments that say what is downloaded, as one line, or "" if nothing is."""
    downloads = arguments.keys() & {"GIT_REPOSITORY", "URL", *_REPOSITORIES}
    if not (downloads or network_program(shown(" ".join(arguments.get("DOWNLOAD_COMMAND", []))))):
        return ""
    named = (keyword for keyword in FROM_WHERE if any(arguments.get(keyword, ())))
    text = shown(" ".join(word for keyword in named for word in (keyword, *arguments[keyword])))
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split()) or "?"


def _commands(words: list[str]) -> list[tuple[str, ...]]:
    """Split the words of a step into its commands, at each COMMAND."""
    # CMake keeps the words as a list, which splits even a quoted one at its semicolons.
    groups = groupby(items(";".join(words)), lambda word: word == "COMMAND")
    return [tuple(group) for is_separator, group in groups if not is_separator]


def _with_pin(declared: Declared, arguments: dict[str, list[str]]) -> Declared:
    """Return the declaration with its git URL and tag, from GIT_REPOSITORY or an archive's URL."""
    if any(arguments.get("DOWNLOAD_COMMAND", ())):
        return declared
    if url := _first(arguments, "GIT_REPOSITORY"):
        tag = if_set(_first(arguments, "GIT_TAG") or "master")  # CMake's default.
        remote = _first(arguments, "GIT_REMOTE_NAME") or "origin"
        return replace(declared, url=if_set(url), tag=tag and tag.removeprefix(f"{remote}/"))
    if not is_false(_first(arguments, "DOWNLOAD_NO_EXTRACT") or ""):
        return declared
    for mirror in arguments.get("URL", ()):
        for pattern in _ARCHIVE_URLS:
            if match := re.fullmatch(pattern, (if_set(mirror) or "")[:1000]):
                url = f"{match[1]}{match[2].removesuffix('.git')}.git"
                return replace(declared, url=url, tag=match[3], is_archive=True, submodules=())
    return declared
