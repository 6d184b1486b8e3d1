"""Commands that use the network, and cannot be replaced by a pinned folder."""

import re

from imgbuild.sources.cmake.values import shown

CPM = ("cpmaddpackage", "cpmfindpackage", "cpmgetpackage")
RUNNING = ("execute_process", "add_custom_command", "add_custom_target", "externalproject_add_step")

_PROGRAM = re.compile(
    r"(?:^|[\s/;&|(])("
    r"(?:curl|wget|aria2c)(?= .*(?:://|\?))"
    r"|git(?: -[Cc] \S+)* (?:clone|fetch|pull|submodule update|lfs (?:pull|fetch))"
    r"|(?:svn|hg) (?:checkout|co|clone|export)"
    r"|pip3? (?:install|download)(?!.* --no-index)"
    r")(?=\s|$)"
)


def network_program(words: list[str]) -> str | None:
    """The program of a command line that downloads something."""
    found = _PROGRAM.search(shown(" ".join(words))[:2000])
    return found[1] if found else None


def download(name: str, words: list[str]) -> str | None:
    """What a CMake command would download, in words."""
    if name == "file" and words[0] == "DOWNLOAD" and words[1:]:
        is_local = words[1].startswith("file://")
        return None if is_local else f"file(DOWNLOAD) would fetch {shown(words[1])}"
    if name in CPM:
        package = words[words.index("NAME") + 1] if "NAME" in words[:-1] else words[0]
        is_local = "SOURCE_DIR" in words and not any("REPOSITORY" in word for word in words)
        return None if is_local else f"CPM would fetch {shown(package)}"
    if name in RUNNING and (program := network_program(words)):
        return f"{name}() would run '{program}'"
    return None


def must_succeed(name: str, words: list[str]) -> bool:
    """Whether a command runs at configure time and fails without the network."""
    if name == "file":
        return "STATUS" not in words
    if name == "execute_process":
        is_needless = network_program(words) in ("git submodule update", "pip install")
        return "RESULT_VARIABLE" not in words and not is_needless
    return name == "cpmaddpackage"
