"""A gate skips only what it has checked in the very same layers."""

import io
import subprocess
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from gates.lib.reuse import Checks
from imgbuild.core.hashing import sha256
from imgbuild.engine.archive import Blob, ImageArchive
from imgbuild.engine.client import Engine
from imgbuild.engine.transfer import held_layers
from imgbuild.gating.layers import Layers
from imgbuild.gating.runner import GateRunner
from imgbuild.image.receipt import Receipt
from imgbuild.recipe.load import load
from imgbuild.recipe.lock import read_lock
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store
from support import cuda, engines, projects
from support.projects import SITE

LIBRARY = "echo '{}' | gcc -xc - -shared -fPIC -nostdlib -o {}"
BASE = f"""
FROM {engines.BASE}
RUN mkdir /opt/base && {LIBRARY.format("void base() {}", "/opt/base/libbase.so")} \
 && echo /opt/base >/etc/ld.so.conf.d/base.conf && ldconfig
"""
OURS = "/usr/local/lib/libours.so"
OUR_BUILD = [
    "mkdir -p $OUT/usr/local/lib",
    LIBRARY.format("void dep() {}", "/tmp/libdep.so"),
    LIBRARY.format("void base(), dep(); void f() { base(); dep(); }", f"$OUT{OURS}")
    + " -L/opt/base -lbase -L/tmp -ldep",
]
TOP = 3  # The Python files, the patched files and the lock.


def library(folder, code):
    subprocess.run(LIBRARY.format(code, "lib.so"), shell=True, cwd=folder, check=True)
    return (folder / "lib.so").read_bytes()


def layer(entries, earlier=b""):
    """A layer with more entries. Bytes make a file, and a string a link."""
    members = {}
    with tarfile.open(fileobj=io.BytesIO(earlier or bytes(1024))) as archive:
        for member in archive:
            content = archive.extractfile(member).read() if member.isfile() else b""
            members[member.name] = member, content
    for path, content in entries.items():
        member = tarfile.TarInfo(path.lstrip("/"))
        for name in map(str, Path(member.name).parents[:-1]):
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, 0o755
            members.setdefault(name, (folder, b""))
        if isinstance(content, str):
            member.type = tarfile.SYMTYPE
            member.linkname = content
            content = b""
        member.size = len(content)
        member.mtime = 315532800
        members[member.name] = member, content
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for _, (member, content) in sorted(members.items()):
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def listing(file):
    with tarfile.open(file) as archive:
        return [f"/{member.name}" for member in archive if not member.isdir()]


class Variants:
    """The release's image, with one layer changed behind the build's back."""

    def __init__(self, ws, folder):
        self.ws = ws
        self.folder = folder
        self.engine = Engine()
        self.image = self.engine.image(ws.tag)
        self.first = len(self.engine.image(engines.BASE).layers)
        ours = self.image.layers[self.first :]
        saved = ImageArchive.save(self.engine, self.image, folder, ours)
        self.blobs = dict(zip(self.image.layers, saved.layers, strict=True))
        self.held = held_layers(self.image, self.engine, [self.image], Store())[: self.first]

    def holder(self, path):
        """The highest layer that has a file."""
        for number in reversed(range(self.first, len(self.image.layers))):
            with tarfile.open(self.blobs[self.image.layers[number]].file) as archive:
                if path.lstrip("/") in archive.getnames():
                    return number
        raise AssertionError(f"no layer has {path}")

    def gates(self, number, entries, *, reuse=True):
        layers = list(self.image.layers)
        content = layer(entries, self.blobs[layers[number]].file.read_bytes())
        layers[number] = sha256(content)
        (self.folder / layers[number]).write_bytes(content)
        self.blobs[layers[number]] = Blob.of_file(self.folder / layers[number])

        root = {"Layers": [f"sha256:{diff_id}" for diff_id in layers]}
        wanted = replace(self.image, details=self.image.details | {"RootFS": root})
        config = ImageArchive.from_top_layers(wanted, ImageArchive(b"", ())).config
        tag = f"{self.ws.name}:{layers[number][:12]}"
        archive = ImageArchive(config, tuple(self.blobs[diff_id] for diff_id in layers))
        archive.on_top_of(self.held).load(self.engine, tag)

        listings = {diff_id: listing(self.blobs[diff_id].file) for diff_id in layers[-TOP:]}
        workspace = Workspace(self.ws.root)
        release = load(workspace, "r1"), read_lock(workspace.lock("r1"))
        image = self.engine.image(tag)
        runner = GateRunner(*release, image, self.engine, Store(), top_layers=lambda: listings)
        return {result.gate: result for result in runner.run(reuse=reuse).gates[1:]}


@pytest.fixture
def patch(ws, docker, app, index, tmp_path, monkeypatch):
    """Builds a patch to a release whose library links to one of the base and one of a wheel."""
    monkeypatch.setattr("imgbuild.dockerfile.plan.WORTH_LISTING", 0)
    files = {"dep/data.py": "y = 1\n", "dep/libdep.so": library(tmp_path, "void dep() {}")}
    index.wheel("dep", "1.0", files)
    base = docker.derive(f"{ws.name}:base", BASE)
    source = app()

    def build(value):
        settings = {"build": projects.SPLIT["build"] | {"run": OUR_BUILD}}
        settings["patches"] = [ws.edits("fix", ("app/model.py", "1", value))]
        gates = {"imports": {"args": {"modules": "app.model:x"}}}
        source.release(settings, {"packages": ["dep"]}, base=base, gates=gates)
        return ws.build()

    return build


def reused_checks(ran):
    return {
        name: gate["reused_checks"] for name, gate in ran.gates.items() if gate["reused_checks"]
    }


def test_only_the_files_of_changed_layers_are_checked_again(ws, docker, patch, tmp_path):
    assert not reused_checks(patch("2"))
    second = patch("3")
    total = int(second.gates["identity"]["detail"].split()[4])
    assert reused_checks(second) == {"identity": total - 1, "symbols": 1}
    assert second.gates["symbols"]["detail"].endswith("(1 reused from unchanged layers)")
    assert not any(gate["reused"] for gate in second.gates.values())
    receipt = Receipt.model_validate_json(ws.read(".imgbuild/r1/receipt.json"))
    assert receipt.gates[1].reused_checks == total - 1
    assert not reused_checks(ws.run("verify", "r1", "--json"))

    variants = Variants(ws, tmp_path / "layers")
    data = f"{SITE}/dep/data.py"
    model = f"{SITE}/app/model.py"
    template = f"{SITE}/app/templates/chat.jinja"
    hollow = library(tmp_path, "void other() {}")
    for_hopper = cuda.library(tmp_path / "libk.so", "sm_90").read_bytes()
    no_base = {"symbols": f"{OURS}: base is not found"}
    differs = {"identity": f"{data} differs from the RECORD"}
    missing = {"identity": f"{data} of dep is missing"}

    def expect(number, entries, faults):
        results = variants.gates(number, entries)
        assert not any(result.reused for result in results.values())
        failed = {name: r.detail for name, r in results.items() if r.state != "pass"}
        assert failed.keys() == faults.keys(), (entries.keys(), failed)
        assert all(fault in failed[name] for name, fault in faults.items()), failed

    in_place = {
        "/opt/base/libbase.so": (hollow, no_base),
        data: (b"y = 2\n", differs),
        OURS: (for_hopper, {"arch": "has only sm_90", "symbols": "__cxa_guard"}),
        "/etc/ld.so.cache": (b"", {"symbols": "libbase.so is not found"}),
        template: (b"A data file\n", {"identity": f"{template} differs from the RECORD"}),
        model: (b"z = 3\n", {"identity": f"{model} differs from the RECORD", "imports": "'x'"}),
        "/etc/imgbuild/lock.json": (b"{}", {"identity": "the lock inside the image"}),
    }
    holders = [variants.holder(path) for path in in_place]
    empty = variants.first + 1  # The layer of the stage `composition`.
    assert holders == [n for n in range(variants.first, len(variants.image.layers)) if n != empty]
    for number, (path, (content, faults)) in zip(holders, in_place.items(), strict=True):
        expect(number, {path: content}, faults)

    # The layers below stay the same from here on, so their checks are on offer.
    patched = variants.holder(model)
    rewrite = f"import pathlib; pathlib.Path({data!r}).write_text('y = 2')\n".encode()
    expect(patched, {data: b"y = 2\n", "/opt/base/libbase.so": hollow}, differs | no_base)
    expect(
        patched,
        {data: "/etc/passwd", "/usr/local/nvidia/lib/libbase.so": hollow},
        differs | no_base,
    )
    expect(patched, {f"{SITE}/dep/.wh.data.py": b""}, missing)
    expect(patched, {f"{SITE}/dep/.wh..wh..opq": b""}, missing | {"symbols": "libdep.so is not"})
    expect(patched, {f"{SITE}/hook.pth": rewrite}, differs)
    expect(patched, {data: b"y = 2\n"}, differs)  # A failure has left nothing to reuse.

    assert variants.gates(patched, {"/harmless": b"1"})["identity"].reused_checks
    assert variants.gates(patched, {data: b"y = 2\n"}, reuse=False)["identity"].state == "fail"
    assert not variants.gates(patched, {"/harmless": b"2"})["identity"].reused_checks


def test_a_check_that_passed_by_an_excuse_is_not_reused_without_it(ws, docker, app, monkeypatch):
    monkeypatch.setattr("imgbuild.dockerfile.plan.WORTH_LISTING", 0)
    run = [OUR_BUILD[0], LIBRARY.format("void lost(); void f() { lost(); }", f"$OUT{OURS}")]
    build = projects.SPLIT["build"] | {"run": run}
    source = app()
    source.release({"build": build | {"excused": {"symbols": {"lost": "the host has it"}}}})
    ws.build()
    source.release({"build": build})
    assert "lost is not found" in ws.build(code=1).gates["symbols"]["detail"]


def test_nothing_is_reused_under_a_layer_that_a_template_adds(ws, patch):
    layers = "{% block layers %}\nCOPY --from=base /etc/passwd /copied\n{% endblock %}\n"
    ws.write("images/own/Dockerfile.j2", '{% extends "images/Dockerfile.j2" %}\n' + layers)
    ws.write("images/own/image.yaml", {})
    ws.defaults["extends"] = "images/own"
    patch("2")
    assert not reused_checks(patch("3"))


def test_a_listed_layer_below_an_unlisted_one_counts_as_unlisted():
    class Image:
        layers = ("base", "listed", "unlisted", "lock")

    layers = Layers.of(Image, {"listed": ["/a"], "lock": ["/b"]})
    assert [paths for _, paths in layers.top] == [["/b"]]
    Image.layers = ("base", "listed", "changed", "lock")
    assert Layers.of(Image, {"listed": ["/a"], "lock": ["/b"]}).lower != layers.lower


def test_a_file_is_traced_through_links(tmp_path, monkeypatch):
    monkeypatch.setattr("gates.lib.reuse._mounts", tuple)  # tmp_path may be on one.
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib64").symlink_to("lib")
    for name in ("ours.so", "libcuda.so"):
        (tmp_path / "lib" / name).touch()
    ours = f"{tmp_path}/lib/ours.so"
    checks = Checks()
    checks.start({"lower": "base", "top": [["first", [ours]], ["second", [ours]]]}, [], 1 << 63)
    assert checks.origin(f"{tmp_path}/lib64/ours.so") == ("second", ours)


def test_a_mounted_file_comes_from_no_layer(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib64").symlink_to("lib")
    for name in ("ours.so", "libcuda.so"):
        (tmp_path / "lib" / name).touch()
    monkeypatch.setattr("gates.lib.reuse._mounts", lambda: (f"{tmp_path}/lib/libcuda.so/",))
    ours = f"{tmp_path}/lib/ours.so"
    checks = Checks()
    checks.start({"lower": "base", "top": [["first", [ours]], ["second", [ours]]]}, [], 1 << 63)
    assert checks.origin(f"{tmp_path}/lib64/libcuda.so") is None
