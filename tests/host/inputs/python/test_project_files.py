import json

import pytest

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.python.project.reader import read_project
from imgbuild.inputs.python.project.requirement_files import read_requirements
from support import projects


def reader(files):
    encoded = {name: c if isinstance(c, bytes) else c.encode() for name, c in files.items()}
    return encoded.get


def listed(files):
    return read_requirements(reader(files), "r.txt", "app", "r1.yaml:3")


def lines(needs):
    return [str(one.requirement) for one in needs.requires]


def project(setup):
    return read_project(reader({"setup.py": setup}), "app")


@pytest.mark.parametrize(
    "include", ["-r sub/a.txt", "-rsub/a.txt", "--requirement=sub/a.txt", '-r "./sub/a.txt" # x']
)
def test_an_include_is_followed_however_it_is_spelt(include):
    files = {"r.txt": include, "sub/a.txt": "-r ../b.txt\na", "b.txt": "b"}
    assert lines(listed(files)) == ["a", "b"]


def test_a_long_circular_chain_of_includes_loses_nothing():
    files = {f"{n}.txt": f"p{n}\n-r {(n + 1) % 1500}.txt" for n in range(1500)}
    assert len(listed(files | {"r.txt": "-r 0.txt"}).requires) == 1500


def test_a_last_line_that_ends_in_a_backslash_counts():
    assert lines(listed({"r.txt": "a\nb>=1 \\"})) == ["a", "b>=1"]


def test_a_bad_byte_in_a_comment_is_harmless():
    assert lines(listed({"r.txt": b"a  # Ren\xe9\n"})) == ["a"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("vendor/x", "is a URL or a path"),
        ("x-1.0-py3-none-any.whl", "is a URL or a path"),
        (".[cuda]", "is a URL or a path"),
        ("-c gone.txt", "has no file gone.txt"),
        ("-r ../outside.txt", "has no file ../outside.txt"),
        ("-r ${FLAVOUR}.txt", "${FLAVOUR} is an environment variable"),
        ("torch==${TORCH}", "${TORCH} is an environment variable"),
        ("--no-such-option", "not recognized"),
        ("--pre torch", "unexpected 'torch'"),
        ("-r", "requires argument"),
        (b"a; os_name == 'pos\xe9x'", "not UTF-8"),
    ],
)
def test_a_line_that_cannot_be_honoured_is_refused_with_its_place(line, cause):
    with pytest.raises(CheckFailed) as caught:
        listed({"r.txt": b"ok\n" + (line if isinstance(line, bytes) else line.encode())})
    assert caught.value.message.startswith("app:r.txt:2: ")
    assert cause in caught.value.message


def test_literals_in_setup_py_are_read_through_plain_variables():
    found = project(
        "import setuptools\nNAME = 'My_App'\nDEPS = ['a>=1']\nprint(NAME)\n"
        "setuptools.setup(name=NAME, version='2.0', install_requires=DEPS,\n"
        "  extras_require={':os_name == \"posix\"': ['b'], 'Fast': 'c\\nd', 'all': more()})"
    )
    assert (found.name, found.backend_version) == ("my-app", "2.0")
    assert lines(found.needs) == ["a>=1", 'b; os_name == "posix"']
    assert lines(found.extras["fast"]()) == ["c", "d"]
    assert found.extras["all"]() is None


@pytest.mark.parametrize(
    "setup",
    [
        "deps = ['a']\ndeps.append('b')\nsetup(install_requires=deps)",
        "deps = ['a']\nif x:\n  deps += ['b']\nsetup(install_requires=deps)",
        "deps = []\nexec(open('deps.py').read())\nsetup(install_requires=deps)",
        "setup(install_requires=['a', pick()])",
        "setup(**settings())",
        "if x:\n  setup(install_requires=['a'])\nelse:\n  setup(install_requires=['b'])",
    ],
)
def test_computed_requirements_are_not_guessed(setup):
    assert project(setup).needs is None


def test_setup_cfg_may_name_a_file_of_requirements():
    cfg = "[metadata]\nname = a\nversion = attr: a.V\n[options]\ninstall_requires = file: r.txt\n"
    found = read_project(reader({"setup.cfg": cfg, "r.txt": "dep"}), "app")
    assert (found.name, found.backend_version, lines(found.needs)) == ("a", None, ["dep"])


def test_poetrys_tables_become_standard_requirements():
    toml = """
        [build-system]
        build-backend = "poetry.core.masonry.api"
        [tool.poetry]
        name = "poem"
        version = "1.2"
        extras = {fast = ["g"]}
        [tool.poetry.dependencies]
        python = "^3.9"
        a = "^0.2.3"
        b = "~1.2"
        c = "1.4"
        d = {version = ">= 1, < 3", extras = ["x"], python = "<3.12"}
        e = "*"
        f = "^1 || ^3"
        g = {version = "^2", optional = true}
    """
    found = read_project(reader({"pyproject.toml": toml}), "app")
    assert (found.name, found.backend_version) == ("poem", "1.2")
    assert str(found.requires_python.requirement.specifier) == "<4,>=3.9"
    assert lines(found.needs) == [
        "a<0.3,>=0.2.3",
        "b<1.3,>=1.2",
        "c==1.4",
        'd[x]<3,>=1; python_version < "3.12"',
        "e",
        "f",
    ]
    assert [*map(str, found.needs.options)] == ["app:pyproject.toml:15: version = '^1 || ^3'"]
    assert lines(found.extras["fast"]()) == ["g<3,>=2"]


@pytest.mark.parametrize(
    "toml", [b'[project]\ndependencies = ["a b"]', b'[project]\ndependencies = "ab"', b"\n# \xe9"]
)
def test_a_fault_in_pyproject_toml_has_its_line(toml):
    with pytest.raises(CheckFailed, match=r"^app:pyproject\.toml:2: "):
        read_project(reader({"pyproject.toml": toml}), "app")


def test_a_pyproject_that_is_a_link_still_asks_for_gits_file_list(ws, app, index):
    index.wheel("setuptools-scm", "8.0")
    project = projects.requiring(to_build=["setuptools-scm"])
    source = app({"packaging/project.toml": project, "app/__init__.py": ""})
    (source.path / "pyproject.toml").symlink_to("packaging/project.toml")
    source.commit("link it")
    source.release()
    ws.run("render", "r1", "-o", ws.root / "rendered")
    assert json.loads(ws.read("rendered/inputs/app.json"))["file_list"] is True
