"""`python.upgrades` replaces a version that other packages require."""

import json

import pytest

from support import projects

NAMED_IN = {"source": "app", "file": "versions.json", "key": "blas.default"}
UPGRADE = {"at_least": "2.0", "named_in": NAMED_IN}


@pytest.fixture
def release(ws, app, index):
    index.wheel("blas", "1.0")
    for version in ("2.0", "3.0", "4.0"):
        index.wheel("blas", version, uploaded="2026-10-27")

    def write(required, named=None, as_of="2026-09-07", upgrades=None, **python):
        index.wheel("torch", "1.0", requires=[f"blas=={required}"])
        files = {"pyproject.toml": projects.requiring("torch", to_build=["torch"])}
        if named is not None:
            files["versions.json"] = json.dumps({"blas": {"default": named}})
        python["upgrades"] = upgrades or {"blas": UPGRADE}
        app(projects.PURE | files).release(python=python, as_of=as_of)

    return write


@pytest.mark.parametrize(
    ("given", "version"),
    [
        ({"required": "1.0"}, "2.0"),
        ({"required": "1.0", "named": "3.0"}, "3.0"),
        ({"required": "1.0", "named": "1.0"}, "2.0"),
        ({"required": "1.0", "named": ""}, "2.0"),
        ({"required": "4.0", "as_of": "2026-12-01"}, "4.0"),
        ({"required": "1.0", "overrides": ["blas==1.0"]}, "1.0"),
        ({"required": "1.0", "packages": ["blas==1.0"]}, "1.0"),
        ({"required": "1.0", "packages": ["blas"]}, "2.0"),
    ],
    ids=str,
)
def test_the_version_that_is_locked(ws, release, given, version):
    release(**given)
    ws.run("lock", "r1")
    pin = ws.lock()["python"]["packages"]["blas"]
    assert (pin["version"], pin["groups"]) == (version, ["build", "run"])
    findings = ws.run("check", "r1", "--locked", "--offline", "--json").findings
    assert [f for f in findings if f["level"] != "ok" and f["subject"] != "base"] == []


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"named": "latest"}, "app:versions.json has no version at blas.default"),
        ({"upgrades": {"blass": UPGRADE}}, "Did you mean 'blas'?"),
        ({"upgrades": {"blas": {"named_in": NAMED_IN | {"source": "ap"}}}}, "Did you mean 'app'?"),
    ],
    ids=["version", "package", "source"],
)
def test_an_upgrade_that_cannot_work_is_refused(ws, release, given, said):
    release("1.0", **given)
    ran = ws.run("check", "r1", code=None)
    assert ran.code and said in " ".join(ran.text.split())
