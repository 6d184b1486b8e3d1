"""The files of an installed package, as a tree that patches can be applied to."""

import posixpath
import re
import tarfile
import zipfile
from pathlib import Path

from imgbuild.core.errors import CheckFailed
from imgbuild.engine.python import python_output
from imgbuild.engine.transport import last_line
from imgbuild.inputs.base.image import BaseImage
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.python.solving.contents import is_metadata, site_path
from imgbuild.recipe.load import Recipe, read
from imgbuild.recipe.lock import FilePin
from imgbuild.store.records import Memo

COMPILED = re.compile(r".*\.(a|cubin|o|so[\d.]*)")
_MAX_TEXT_SIZE = 4 << 20

_PACKAGE_TREES = Memo("package-tree", str)
_INSTALLED_TREES = Memo("installed", tuple[str, str])


def read_package(pin: FilePin, objects: Objects, *, whole: bool = False) -> Tree:
    """Return the tree of a wheel as in site-packages, or of a source distribution from its top.

    Metadata, compiled files and large files are left out, unless `whole` is true.
    """
    store = objects.store
    key = [pin.sha256, "whole"] if whole else pin.sha256
    remembered = store.recall(_PACKAGE_TREES, key)
    if remembered and objects.has(remembered):
        return Tree.load(objects, remembered)
    with store.scratch() as folder:
        if zipfile.is_zipfile(store.path(pin.sha256)):
            with zipfile.ZipFile(store.path(pin.sha256)) as zipped:
                for info in zipped.infolist():
                    path = _tree_path(pin, info.filename, info.file_size, whole)
                    if path and not info.is_dir():
                        _write(folder, path, zipped.read(info), info.external_attr >> 16)
        else:
            with tarfile.open(store.path(pin.sha256)) as archive:
                for member in filter(tarfile.TarInfo.isfile, archive):
                    path = _tree_path(pin, member.name, member.size, whole)
                    if path and (content := archive.extractfile(member)):
                        _write(folder, path, content.read(), member.mode)
        tree = Tree.from_folder(objects, folder)
    store.remember(_PACKAGE_TREES, key, tree.hash)
    return tree


def _tree_path(pin: FilePin, name: str, size: int, whole: bool) -> str | None:
    """Return the path of an archive's member in the tree, or None to leave it out."""
    path = name.partition("/")[2] if pin.is_sdist else site_path(name)
    is_text = size <= _MAX_TEXT_SIZE and not COMPILED.fullmatch(path) and not is_metadata(path)
    return path if (whole or is_text) and ".git" not in path.split("/") else None


def _write(folder: Path, name: str, content: bytes, mode: int) -> None:
    """Write an archive's member. Its name cannot lead out of the folder."""
    path = folder / posixpath.normpath(f"/{name}").lstrip("/")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode & 0o755 | 0o600)


def read_installed(
    recipe: Recipe, name: str, base: BaseImage, objects: Objects
) -> tuple[str, Tree]:
    """Return a package's folder in the base and its files, as the base's interpreter finds them."""
    script = read(recipe.workspace, "fetch/lib/installed.py")
    command = [recipe.release.interpreter, "-c", script, "package", name]
    key = (base.key, command)
    remembered = objects.store.recall(_INSTALLED_TREES, key)
    if remembered and objects.has(remembered[1]):
        return remembered[0], Tree.load(objects, remembered[1])

    image = base.provide()
    with (
        objects.store.scratch() as scratch,
        python_output(base.engine, image, command, folder=scratch) as (result, output),
    ):
        if not result.ok:
            where = recipe.where("overlay", "packages", name)
            cause = last_line(result.err)
            raise CheckFailed(f"{where}: {cause}", "Check its import name, and 'overlay.python'.")
        files = scratch / "files"
        with tarfile.open(fileobj=output, mode="r|") as archive:
            folder = posixpath.normpath(archive.pax_headers["folder"])
            for member in archive:
                if content := member.isfile() and archive.extractfile(member):
                    _write(files, member.name, content.read(), member.mode)
        tree = Tree.from_folder(objects, files)
    objects.store.remember(_INSTALLED_TREES, key, (folder, tree.hash))
    return folder, tree
