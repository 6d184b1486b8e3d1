import json

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL

from support import projects


def test_scanners_can_place_every_package(ws, docker, index):
    """These bring names with a plus, versions with an epoch, and sources of other names."""
    index.wheel("odd-one", "1!2.0+local")
    ws.release(
        apt={"run": ["libsigc++-2.0-0v5", "libxau6"]},
        python=projects.PYTHON | {"packages": ["Odd_One==1!2.0+local"]},
    )
    ws.build()
    text = ws.read(".imgbuild/r1/sbom.cdx.json")
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    components = {component["name"]: component for component in json.loads(text)["components"]}
    assert components["debian"]["type"] == "operating-system"
    assert components["debian"]["version"] == "12"

    written = {name: c["purl"] for name, c in components.items() if "purl" in c}
    purls = {name: PackageURL.from_string(purl) for name, purl in written.items()}
    assert {name: purl.to_string() for name, purl in purls.items()} == written
    assert purls["odd-one"].version == "1!2.0+local"
    for name, pin in ws.lock()["apt"]["packages"].items():
        assert purls[name][:4] == ("deb", "debian", name, pin["version"])
    arch = ws.lock()["platform"].removeprefix("linux/")
    expected = {"arch": arch, "distro": "debian-12", "upstream": "libxau"}
    assert purls["libxau6"].qualifiers == expected
