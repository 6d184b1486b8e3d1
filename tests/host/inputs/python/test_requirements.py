import hashlib
import json
import os

import pytest

from support import projects
from support.index import locked, sdist

WHEEL = {"with": "wheel"}
KERNELS = """
[project]
name = "kernels"
version = "1.0"
[project.optional-dependencies]
cu13 = ["runtime", "kernels[tools]"]
tools = ["tool"]
"""


def rewrite_lock(ws, change):
    lock = ws.lock()
    change(lock)
    ws.write("versions/r1.lock.json", json.dumps(lock))


@pytest.fixture
def listing(app):
    """A release whose source has these lines in its requirements file."""
    source = app()

    def release(text, python=None, files=None):
        if text is not None:
            source.change({"r.txt": text} | (files or {}))
        source.release({"build": WHEEL | {"requirements": ["r.txt"]}}, python)

    release.source = source
    return release


@pytest.fixture
def pair(ws, repo, index):
    """A release of two sources, of which the first has these requirements."""
    for name in ("runtime", "tool"):
        index.wheel(name, "1.0")
    first = repo("app", projects.PURE)
    second = repo("kernels", {"pyproject.toml": KERNELS, "kernels/__init__.py": ""})

    def release(*requires, to_build=(), python=None):
        pyproject = projects.requiring(*requires, to_build=to_build)
        first.change({"pyproject.toml": pyproject, "serial": first.head})
        sources = {
            "app": first.pin() | {"build": WHEEL},
            "kernels": second.pin() | {"build": WHEEL},
        }
        ws.release(sources=sources, python=projects.PYTHON | (python or {}))

    return release


def test_a_constraint_bounds_an_indirect_package_without_installing_any(ws, index, listing):
    index.wheel("top", "1.0", requires=["dep"])
    for version in ("1.0", "2.0"):
        index.wheel("dep", version)
    listing("top\n")
    assert locked(ws) == {"top": "1.0", "dep": "2.0"}
    listing("-c c.txt\ntop\n", files={"c.txt": "dep<2\nunused==1\n"})
    assert locked(ws) == {"top": "1.0", "dep": "1.0"}
    listing("-c c.txt\ndep==2.0\n")
    assert "contradicts dep<2 (app:c.txt:1)" in ws.check(code=1).about("python dep")


def test_an_editable_url_is_refused_unless_the_release_settles_its_name(ws, listing):
    listing("\n-e git+https://example.invalid/x.git#egg=extra-kernels\n")
    assert "(app:r.txt:2) is a URL" in ws.check(code=1).about("python extra-kernels")
    listing(None, {"exclude": ["extra-kernels"]})
    assert locked(ws) == {}


@pytest.mark.parametrize(
    "line",
    ["-e git+https://example.invalid/x.git", "-e ./vendor/x", "-c https://example.invalid/c"],
)
def test_an_option_that_names_a_url_or_a_path_is_refused_by_line(ws, listing, line):
    listing(f"\n{line}\n")
    said = ws.check(code=1).about("app requirements")
    assert "app:r.txt:2" in said
    assert "is a URL or a path" in said


def test_setup_requires_alone_does_not_make_the_version_gits(ws, app, index):
    index.wheel("setuptools-scm", "8.0")
    app({"setup.py": "setup(name='app', version=read(), setup_requires=['setuptools_scm'])"})
    ws.run("lock", "r1")
    assert "version" not in ws.lock()["sources"]["app"]["package"]


def test_a_linked_requirements_file_is_read(ws, index, listing):
    index.wheel("dep", "1.0")
    (listing.source.path / "r.txt").symlink_to("real/r.txt")
    listing.source.change({"real/r.txt": "dep\n"})
    listing(None)
    assert locked(ws) == {"dep": "1.0"}


def test_pre_allows_a_prerelease(ws, index, listing):
    index.wheel("dep", "1.0")
    index.wheel("dep", "2.0rc1")
    listing("--pre\ndep\n")
    assert locked(ws) == {"dep": "2.0rc1"}


def test_each_option_that_the_lock_does_not_follow_is_reported_by_line(ws, index, listing):
    names = {name: index.wheel(name, "1.0") for name in "abcd"}
    right = hashlib.sha256(index.files[names["a"]]).hexdigest()
    listing(
        "--index-url http://127.0.0.1:1/main\n"
        "--extra-index-url http://me:s3cret@127.0.0.1:1/more\n"
        "-f wheels/\n"
        "--no-binary c\n"
        f"b --hash=sha256:{right}\n"
        "d --config-settings=cuda=on\n"
        f"a --hash=sha256:{right}\n"
        f"c\n--extra-index-url {index.url}/\n--prefer-binary\n--only-binary a\n"
        "e; os_name == 'nt' --config-settings=x=y\n"
    )
    ran = ws.check(code=1)
    said = [line.split()[:2] for line in ran.about("app requirements").splitlines()]
    assert sorted(said) == [["error:", f"app:r.txt:{line}:"] for line in range(1, 7)]
    assert "s3cret" not in ran.text


def test_an_index_that_a_tree_names_is_accepted_by_its_url_alone(ws, index, listing):
    def accepting(url):
        ws.write("versions/r2.yaml", {"extends": "versions/r1", "accept": {"unused-index": [url]}})
        return ws.run("check", "r2", "--json", code=None)

    listing("--index-url http://127.0.0.1:1/main\n")
    said = ws.check(code=1).about("app requirements")
    assert "add 'http://127.0.0.1:1/main' to the list 'accept.unused-index'" in said
    assert accepting("http://127.0.0.1:1/other").code == 1
    ran = accepting("http://127.0.0.1:1/main")
    assert ran.code == 0 and ran.about("app requirements").startswith("ok: accepted: app:r.txt:1")


def test_a_lock_does_not_excuse_an_option_that_it_ignores(ws, index, listing):
    listing("--index-url http://127.0.0.1:1/main\n")
    listing.source.release()
    ws.run("lock", "r1")
    listing(None)
    ran = ws.run("check", "r1", "--locked", "--offline", "--json", code=1)
    assert ran.about("app requirements").startswith("error: app:r.txt:1")


def test_an_extra_of_our_own_package_is_installed_while_it_is_asked_for(ws, pair):
    pair("kernels")
    assert locked(ws) == {}
    pair("kernels[CU13]")
    assert locked(ws) == {"runtime": "1.0", "tool": "1.0"}
    pair("kernels", python={"packages": ["kernels[tools]"]})
    assert locked(ws) == {"tool": "1.0"}
    pair("kernels")
    assert locked(ws) == {}


def test_an_extra_of_our_own_package_is_installed_for_a_third_party_wheel(ws, index, pair):
    asks = ["kernels[tools]; extra == 'gpu'", "kernels[cu13]; extra == 'unused'"]
    index.wheel("plugin", "1.0", {"plugin/big": os.urandom(2 << 20)}, requires=asks)
    pair("plugin[gpu]")
    assert locked(ws) == {"plugin": "1.0", "tool": "1.0"}
    ws.run("check", "r1", "--locked", "--offline")


def test_a_lock_that_already_has_an_extras_packages_stays_valid(ws, pair):
    pair("kernels[tools]", python={"packages": ["tool"]})
    ws.run("lock", "r1")
    rewrite_lock(ws, lambda lock: lock["python"].pop("implied"))
    ws.run("check", "r1", "--locked", "--offline")


def test_an_unknown_extra_of_our_own_package_is_refused(ws, pair):
    pair("kernels[cu12]")
    assert "Did you mean 'cu13'?" in ws.check(code=1).about("python kernels")


def test_a_bound_that_our_own_package_misses_is_refused_until_overridden(ws, index, pair):
    index.wheel("plugin", "1.0", requires=["kernels>=3"])
    pair("plugin", "kernels>=2")
    said = ws.check(code=1).about("python kernels")
    assert "has version 1.0, which does not meet kernels>=2 (app:pyproject.toml)" in said
    assert "kernels>=3 (plugin-1.0-py3-none-any.whl)" in said
    pair("plugin", "kernels>=2", python={"overrides": ["kernels"]})
    assert ws.check().about("python kernels") == ""


def test_a_build_requirement_on_another_source_must_be_in_needs(ws, pair):
    pair(to_build=["kernels"])
    assert "Add kernels to the 'build.needs'" in ws.check(code=1).about("python kernels")


def test_extras_count_in_build_requirements(ws, app, index):
    for name in ("for-build", "for-run"):
        index.wheel(name, "1.0")
    index.wheel("tool", "1.0", requires=["for-build; extra == 'toml'"])
    setup = "setup(name='old', version='1.0', extras_require={'fast': ['for-run']})"
    index.add(sdist("old", "1.0", {"setup.py": setup}))
    pyproject = projects.requiring("old[fast,fsat]", to_build=["tool[toml]"])
    app(projects.PURE | {"pyproject.toml": pyproject})
    assert "for-build" in locked(ws, "build")


def test_extras_count_in_source_distributions(ws, app, index):
    for name in ("for-build", "for-run"):
        index.wheel(name, "1.0")
    index.wheel("tool", "1.0", requires=["for-build; extra == 'toml'"])
    setup = "setup(name='old', version='1.0', extras_require={'fast': ['for-run']})"
    index.add(sdist("old", "1.0", {"setup.py": setup}))
    pyproject = projects.requiring("old[fast,fsat]", to_build=["tool[toml]"])
    app(projects.PURE | {"pyproject.toml": pyproject})
    assert locked(ws).keys() == {"old", "for-run"}
    assert "has no extra 'fsat'" in ws.check().about("python old")


def test_an_override_counts_only_where_its_marker_holds(ws, index):
    for name in ("one", "two"):
        index.wheel(name, "1.0")
        index.wheel(name, "2.0")
    overrides = ["one==1.0; os_name == 'posix'", "one==2.0; os_name == 'nt'"]
    overrides += ["two==1.0; os_name == 'nt'", "tow==1.0"]
    python = projects.PYTHON | {"packages": ["one", "two"], "overrides": overrides}
    ws.release(python=python)
    ran = ws.check(code=1)
    assert "does not apply on this platform" in ran.about("python two")
    assert "'tow' in 'python.overrides' is not a package of the lock" in ran.about("release")
    overrides.pop()
    ws.release(python=python, accept={"unused-override": ["two"]})
    assert locked(ws) == {"one": "1.0", "two": "2.0"}


def test_an_override_that_drops_an_extra_is_refused(ws, index):
    index.wheel("dsl", "1.0", requires=["libs; extra == 'cu13'"])
    ws.release(python=projects.PYTHON | {"packages": ["dsl[cu13]"], "overrides": ["dsl==1.0"]})
    assert "drops the extras of dsl[cu13]" in ws.check(code=1).about("python dsl")


def test_a_project_for_another_python_is_refused_by_line(ws, app):
    source = app(
        projects.PURE | {"pyproject.toml": projects.PYPROJECT + 'requires-python=">=3.12"'}
    )
    assert "pyproject.toml:10: it requires Python >=3.12" in ws.check(1).about("app requirements")
    source.change({"pyproject.toml": projects.PYPROJECT + 'requires-python=">=3.11.4"'})
    source.release()
    ws.check()


def test_a_project_with_only_setup_py_is_locked_from_its_literals(ws, app, index):
    for name in ("dep", "generator"):
        index.wheel(name, "1.0")
    arguments = "name='Real_Name', version='2.1', install_requires=['dep']"
    app({"setup.py": f"setup({arguments}, setup_requires=['generator'])"})
    assert locked(ws) == {"dep": "1.0"}
    assert locked(ws, "build").keys() == {"setuptools", "generator"}
    package = ws.lock()["sources"]["app"]["package"]
    assert (package["name"], package["version"]) == ("real-name", "2.1")


def test_a_computed_name_is_assumed_with_a_warning(ws, app):
    source = app({"setup.py": "setup(name=name(), version='1.0')"})
    assert "'build.name'" in ws.check().about("app")
    source.release({"build": WHEEL | {"name": "app"}})
    ws.run("lock", "r1")
    rewrite_lock(ws, lambda lock: lock["sources"]["app"]["package"].pop("version"))
    source.release()
    ws.run("check", "r1", "--locked", "--offline")


def test_an_undeclared_need_of_a_source_distribution_is_reported_early(ws, index):
    setup = "import setuptools, own, packaging\nfrom torch.utils import cpp_extension\nsetup()"
    index.add(sdist("fused", "1.0", {"setup.py": setup, "own/__init__.py": ""}))
    index.wheel("torch", "1.0")
    python = projects.PYTHON | {"packages": ["fused"]}
    ws.release(python=python)
    assert ws.check(code=1).about("python fused") == (
        "error: setup.py:2 imports torch, which no build requirement provides "
        "Add its package to 'python.build_packages'."
    )
    ws.release(python=python | {"build_packages": ["torch"]})
    ws.check()


def test_what_a_backend_needs_is_said_early(ws, app, index):
    for name in ("scikit-build-core", "ninja"):
        index.wheel(name, "1.0")
    pyproject = projects.PYPROJECT.replace("setuptools.build_meta", "scikit_build_core.build")
    source = app(projects.PURE | {"pyproject.toml": pyproject})
    assert "error: its build backend" in ws.check(code=1).about("app build requirements")
    source.release({"build": WHEEL | {"requires": ["scikit-build-core", "ninja"]}})
    said = ws.check().about("app build requirements")
    assert "warning: scikit_build_core runs cmake" in said and "ninja" not in said
