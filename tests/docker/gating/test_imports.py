"""What we built, patched or named is imported as the container would import it."""

import subprocess

import pytest

from gates import built_imports
from gates.lib import modules
from gates.lib.probe import OPTIMIZE, Failed, Image
from imgbuild.cuda.arch import Arch
from support import projects
from support.index import wheel

pytestmark = pytest.mark.programs("g++")

# It needs no headers, and suits any Python 3.
EXTENSION = """
void *PyModule_Create2(void *, int);
static struct {{ long head[5]; char *name, *rest[7]; }} module = {{{{1}}, "{0}"}};
void *PyInit_{0}(void) {{ return PyModule_Create2(&module, 3); }}
"""
NO_DRIVER = "raise OSError('libcuda.so.1: cannot open shared object file: No such file')"


def compiled(path, *needed, text=None):
    """An extension module that links to libraries which are not on its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = ["-shared", "-fPIC", "-xc", "-", "-xnone"]
    source = EXTENSION.format(path.stem) if text is None else text
    link = ["-Wl,--no-as-needed", *needed] if needed else [f"-Wl,-soname,{path.name}"]
    subprocess.run(["gcc", *options, *link, "-o", path], input=source, text=True, check=True)
    return path


@pytest.fixture
def site(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return folder


@pytest.fixture
def gate(site, tmp_path, monkeypatch):
    """Runs the probe here, on all that is in `site`."""
    monkeypatch.setenv(OPTIMIZE, "")
    monkeypatch.setattr(Image, "built_by", lambda _: {"app": [*site.rglob("*.*")]})

    def run(files, **keys):
        for name, text in files.items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(text)
        image = Image(Arch.parse("12.1a"), {}, [], workdir=str(tmp_path), **keys)
        try:
            return built_imports.check(image)
        except Failed as failure:
            return f"failed: {failure}"

    return run


def test_an_extension_must_find_its_library_without_the_help_of_another(site, gate):
    library = compiled(site / "dep/libdep.so", text="")
    compiled(site / "app/a.so", library, "-Wl,-rpath,$ORIGIN/../dep")
    compiled(site / "app/b.so", library)
    detail = gate({"app/__init__.py": ""})
    assert detail.startswith("failed: app.b: ImportError: libdep.so: cannot open")
    assert detail.endswith("add 'app.b' to the list 'accept.import'.")
    assert gate({}, accepted={"import": ["app.b"]}) == "2 modules imported"
    loads = f"import ctypes; ctypes.CDLL({str(library)!r})"
    assert gate({"app/__init__.py": loads}) == "3 modules imported"


def test_an_extension_of_torch_is_imported_after_it(site, gate):
    library = compiled(site / "torch/lib/libc10.so", text="")
    compiled(site / "kernels.so", library)
    loads = f"import ctypes; ctypes.CDLL({str(library)!r})"
    assert gate({"torch/__init__.py": loads}) == "2 modules imported"


def test_only_the_want_of_a_gpu_is_excused(site, gate, tmp_path):
    waits = "0 modules imported; stopped for want of a GPU: app"
    assert gate({"app/__init__.py": NO_DRIVER}) == waits
    assert gate({}, has_gpu=True).startswith("failed: app: OSError: libcuda.so.1")
    for code in ("import cuda_tools", NO_DRIVER.replace("libcuda", "libcudart"), "exit(0)"):
        assert gate({"app/__init__.py": code}).startswith("failed: app: ")
    assert "Python ended with Abort" in gate({"app/__init__.py": "import os; os.abort()"})

    driver = compiled(tmp_path / "lib/libnvidia-absent.so.1", text="")
    compiled(site / "app/ext.so", driver)
    assert gate({"app/__init__.py": "from . import ext"}) == waits
    compiled(site / "app/ext.so", driver, compiled(tmp_path / "lib/libgone.so", text=""))
    assert "app/ext.so: libgone.so is not found" in gate({})


def test_a_package_may_hide_that_its_extension_lacks_the_driver(site, gate, tmp_path):
    """As vllm.vllm_flash_attn does."""
    hides = "try: from . import ext\nexcept ImportError: ext = None\nassert ext, 'no kernels'"
    driver = compiled(tmp_path / "lib/libnvidia-absent.so.1", text="")
    compiled(site / "app/attention/ext.so", driver)
    detail = gate({"app/__init__.py": "", "app/attention/__init__.py": hides})
    assert detail == "1 module imported; stopped for want of a GPU: app.attention.ext"
    assert "no kernels" in gate({}, has_gpu=True)
    compiled(site / "app/attention/ext.so", driver, compiled(tmp_path / "lib/libgone.so", text=""))
    assert "ext.so: libgone.so is not found" in gate({})


def test_a_copy_in_the_working_folder_hides_the_package(gate, tmp_path):
    (tmp_path / "app.py").touch()
    assert f"app: it is taken from {tmp_path}/app.py" in gate({"app/__init__.py": ""})


@pytest.mark.parametrize(
    ("project", "files", "published", "built"),
    [
        ("flashinfer-python", "flashinfer/__init__.py build_backend.py", "flashinfer", None),
        ("six", "six.py", "six", None),
        ("pyyaml", "yaml/__init__.py yaml/a/__init__.py _yaml/__init__.py", "yaml", None),
        ("jaraco-context", "jaraco/context/__init__.py", "jaraco.context", None),
        ("app", "app/__init__.py more/__init__.py tests/__init__.py", "app", "app more"),
        ("data", "data-1.0.data/x/__init__.py", "", None),
    ],
)
def test_which_modules_stand_for_a_project(site, project, files, published, built):
    paths = [site / name for name in files.split()]
    for own_name_first, expected in ((True, published), (False, built or published)):
        chosen = modules.top_level(paths, project, own_name_first=own_name_first)
        assert [module.name for module in chosen] == expected.split()


def test_named_and_patched_wheels_are_imported_as_the_images_user(ws, docker, index, tmp_path):
    library = compiled(tmp_path / "libdep.so", text="")
    extension = compiled(tmp_path / "ext.so", library).read_bytes()
    files = {"given/__init__.py": "", "given/ext.so": extension}
    name, content = wheel("given", "1.0", files, requires=["dep"])
    ws.write(f"versions/{name}", content)
    dep = {
        "dep/__init__.py": "",
        "dep/lazy.py": "import json\n",
        "dep/libdep.so": library.read_bytes(),
    }
    index.wheel("dep", "1.0", dep)
    index.wheel("named", "1.0", {"named/__init__.py": "open('/etc/shadow')"})
    patches = {"dep": [ws.edits("fix", ("dep/lazy.py", "json", "jason"))]}
    python = projects.PYTHON | {"packages": [name, "named"], "patches": patches}
    ws.write("versions/here.py", "")
    ws.release(
        python=python,
        user="1000",
        workdir="/work",
        files={"/work/": "here.py"},
        gates={"imports": {"args": {"modules": ["here"]}}},
    )
    gates = ws.build(code=1).gates
    assert [name for name, gate in gates.items() if gate["state"] != "pass"] == ["built-imports"]
    assert gates["built-imports"]["detail"].split("\n")[::2] == [
        "dep.lazy: ModuleNotFoundError: No module named 'jason'",
        "given.ext: ImportError: libdep.so: cannot open shared object file: No such file or "
        "directory",
        "named: PermissionError: [Errno 13] Permission denied: '/etc/shadow'",
    ]
