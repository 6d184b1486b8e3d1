"""An index that is limited to some packages, as a local index with only their pages.

uv can tie a package to an index only where it is asked for directly, and torch seldom is.
"""

import html
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin

from imgbuild.core.display import redact
from imgbuild.core.files import write
from imgbuild.core.hashing import digest
from imgbuild.recipe.lock import FilePin
from imgbuild.recipe.release import Index
from imgbuild.store.records import MEMOS
from imgbuild.store.store import Store

if TYPE_CHECKING:
    from imgbuild.inputs.files.download import Downloader

_PAGES = f"{MEMOS}/index-pages"
_ATTRIBUTES = ("requires-python", "upload-time", "size", "yanked", "core-metadata")


def copy_pages(index: Index, downloader: "Downloader") -> Path:
    """Copy an index's pages, and return their folder. It never changes, so uv's cache is kept."""
    folder = downloader.store.root / _PAGES / digest(redact(index.url), index.packages)
    for name in index.packages or ():
        page = downloader.page(f"{index.url.rstrip('/')}/{name}/")
        base = redact(page.url)
        if page.files is None:
            links = page.html
        else:
            links = "\n".join(_link(base, file) for file in page.files)
        own_base = "" if "<base " in links else f'<base href="{html.escape(base)}">\n'
        write(folder / name / "index.html", own_base + links)
    return folder


def index_of(wheels: Mapping[str, FilePin], store: Store) -> tuple[Index, Path]:
    """Return a local index of some stored wheels, which serves their projects and no others."""
    files = store.lay_out([(pin.sha256, pin.file) for pin in wheels.values()])
    folder = store.root / _PAGES / files.name
    for name, pin in wheels.items():
        url = (files / pin.sha256 / pin.file).as_uri()
        file = {"filename": pin.file, "url": url, "hashes": {"sha256": pin.sha256}}
        write(folder / name / "index.html", _link("", file))
    return Index(url=files.as_uri(), as_of=False, packages=tuple(wheels)), folder


def _link(base: str, file: Mapping[str, Any]) -> str:
    """Convert a file's JSON entry, which has its upload time, to the HTML that uv reads here."""
    sha256 = file["hashes"].get("sha256")
    url = urljoin(base, file["url"]).partition("#")[0] + (f"#sha256={sha256}" if sha256 else "")
    values = {key: file[key] for key in _ATTRIBUTES if file.get(key)}
    if "core-metadata" in values:
        values["core-metadata"] = "true"
    data = "".join(f' data-{key}="{html.escape(str(value))}"' for key, value in values.items())
    return f'<a href="{html.escape(url)}"{data}>{html.escape(file["filename"])}</a>'
