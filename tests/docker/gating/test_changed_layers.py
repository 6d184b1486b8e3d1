"""The gates notice a wrong file in any layer, also when the image below it has passed before."""

import io
import subprocess
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from imgbuild.core.hashing import sha256
from imgbuild.engine.archive import Blob, ImageArchive
from imgbuild.engine.client import Engine
from imgbuild.engine.transfer import held_layers
from imgbuild.gating.flow import Request, gate_image
from imgbuild.gating.ledger import Ledger
from imgbuild.gating.suite import Suite
from imgbuild.image.journal import Journal
from imgbuild.recipe.load import load
from imgbuild.recipe.lock_reader import read_lock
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

    def gates(self, number, entries):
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

        workspace = Workspace(self.ws.root)
        recipe, image = load(workspace, "r1"), self.engine.image(tag)
        suite = Suite.of(recipe, read_lock(workspace.lock("r1")), image)
        ledger = Ledger(suite, Journal(Store(), self.engine))
        receipt = gate_image(suite, ledger, self.engine, Store(), Request(reuse=True))
        return {result.gate: result for result in receipt.gates[1:]}


@pytest.fixture
def patch(ws, docker, app, index, tmp_path):
    """Builds a patch to a release whose library links to one of the base and one of a wheel."""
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


def test_a_wrong_file_is_noticed_in_every_layer(ws, docker, patch, tmp_path):
    patch("2")
    second = patch("3")
    assert not any(gate["reused"] or gate["reused_checks"] for gate in second.gates.values())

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

    # The layers below stay the same from here on, and have passed.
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
    expect(patched, {data: b"y = 2\n"}, differs)
    expect(patched, {"/harmless": b"1"}, {})


def test_a_gate_that_passed_by_an_excuse_is_not_reused_without_it(ws, docker, app):
    run = [OUR_BUILD[0], LIBRARY.format("void lost(); void f() { lost(); }", f"$OUT{OURS}")]
    build = projects.SPLIT["build"] | {"run": run}
    source = app()
    source.release({"build": build | {"excused": {"symbols": {"lost": "the host has it"}}}})
    ws.build()
    source.release({"build": build})
    assert "lost is not found" in ws.build(code=1).gates["symbols"]["detail"]
