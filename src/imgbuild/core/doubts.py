"""Doubts: cases where imgbuild cannot tell whether the image will be what the release says.

Each is an error, until the release names that one case under `accept`.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

Accepted = Mapping[str, Collection[str]]
"""A release's `accept`: the cases of each kind."""

# Each kind, in alphabetical order: what a case of it is, and what accepting one says.
KINDS = {
    "build-path": ("A file or folder", "It works without the paths that only its build had."),
    "compiled-against": ("A package", "The base's compiled packages work without its old version."),
    "environment": ("A variable", "Its value is meant, though it differs from the release's own."),
    "failed-download": ("`SOURCE:FILE`", "The build is complete without that file's downloads."),
    "import": ("A module", "It need not import on its own, and nor need those below it."),
    "lfs-pointer": ("A file or folder", "Nothing reads the Git LFS pointers that are there."),
    "library-name": ("A path", "The source and the wheel do not install the same library."),
    "literal-variable": ("`KEY.VARIABLE`", "The dollar signs in its value are text."),
    "missing-extra": ("`PACKAGE[EXTRA]`", "The image needs nothing that this extra would add."),
    "nested-package": ("A package", "It is meant to hold a folder of its own name."),
    "newer-than-as-of": ("A package", "It may be newer than `as_of`."),
    "no-files": ("A source", "Its build is meant to install no file."),
    "not-installed": (
        "`SOURCE:PATH`",
        "The image does not need this patched file, or what `run` writes there.",
    ),
    "overwritten": ("A file or folder", "There, the upper layer may overwrite the lower."),
    "patch": (
        "`NAME@HASH`",
        "The patch goes, or is, where imgbuild guessed; or a script may skip this part.",
    ),
    "script-change": ("A path", "The script means to fill this cache, or this change may be lost."),
    "secret": ("A key or a file", "Whoever gets the image or the bundle may read it."),
    "similar-name": ("A package", "The name in `python.exclude` is no typo."),
    "unread-cmake": ("`SOURCE:FILE` or `SOURCE/DEP`", "What was not read changes no dependency."),
    "unread-requirements": ("A package", "The image has all that its `python_from` requires."),
    "unused-index": ("A URL", "No package has to come from this index, which a tree names."),
    "unused-override": ("A package", "The override has nothing to replace in this version."),
    "unused-source": ("A source", "It is only pinned, and nothing of it is in the image."),
    "wheel-commit": ("`SOURCE@HASH`", "The wheel to reuse was built from `built_from`."),
    "wheel-dependency": (
        "`SOURCE/DEP`, or with `@COMMIT`",
        "The wheel to reuse was built with that tree.",
    ),
    "wheel-torch": ("`SOURCE@VERSION`", "The wheel to reuse was built for this version of torch."),
}


class Doubt(NamedTuple):
    kind: str
    """A key of `KINDS`."""
    case: str
    """What tells this case from others of its kind, such as a path or a package."""

    def is_in(self, accepted: Accepted) -> bool:
        return self.case in accepted.get(self.kind, ())

    @property
    def advice(self) -> str:
        return f"If it is right as it is, add '{self.case}' to the list 'accept.{self.kind}'."
