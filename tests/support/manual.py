"""The manual's pages, and the examples in them."""

import re
from dataclasses import dataclass

from support.workspace import PROJECT

DOCS = PROJECT / "docs"
PAGES = sorted(DOCS.rglob("*.md"))
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# An example that is a file starts with its name, as a comment.
_FILE_NAME = re.compile(r"\{?# ([\w./-]+\.\w+)(, continued)?\b")


@dataclass
class Example:
    language: str
    text: str

    @property
    def file(self):
        return (match := _FILE_NAME.match(self.text)) and match[1]

    @property
    def is_continued(self):
        return bool(_FILE_NAME.match(self.text)[2])


def examples(page):
    return [Example(*block) for block in _FENCE.findall(page.read_text())]
