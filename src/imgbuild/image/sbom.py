"""A CycloneDX 1.6 bill of materials, from the lock. It lists what is added to the base."""

import re
from typing import Any
from urllib.parse import quote
from uuid import UUID

from imgbuild import __version__
from imgbuild.image.system import System
from imgbuild.recipe.inherit import is_local
from imgbuild.recipe.lock import (
    CARGO,
    DownloadPin,
    FilePin,
    Lock,
    OverlayPin,
    PatchedPin,
    PatchPin,
    Pin,
    SourcePin,
    Stored,
    TreePin,
)

Json = dict[str, Any]


def sbom(lock: Lock, name: str, identity: str, system: System) -> Json:
    base = _component("container", "base", lock.base.image)
    components = [
        base | {"hashes": _hashes("SHA-256", lock.base.key)},
        *(_repository(subject, pin) for subject, pin in lock.pins()),
        *(_overlay(package, pin) for package, pin in lock.overlay.items()),
        *(
            _wheel(project, pin, lock.patched_packages.get(project))
            for project, pin in lock.wheels.items()
        ),
        *_build_wheels(lock),
        *(one for name in lock.reuses for one in _reused(lock, name, system.origins.get(name, {}))),
        *(_download(subject, pin) for subject, pin in lock.downloads.items()),
    ]
    debs = [_deb(package, pin, system) for package, pin in lock.debs.items()]
    if system.name:
        version = {"version": system.version} if system.version else {}
        components.append(_component("operating-system", "os", system.name) | version)
        dependencies = [_depends("image", components), _depends("os", debs)]
    else:
        dependencies = [_depends("image", components + debs)]
    about = _properties(identity=identity, platform=lock.platform, cuda_arch=lock.cuda_arch)
    image = _component("container", "image", name) | {"version": lock.release, "properties": about}
    tool = {"type": "application", "name": "imgbuild", "version": __version__}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": UUID(identity[:32], version=4).urn,
        "version": 1,
        "metadata": {"component": image, "tools": {"components": [tool]}},
        "components": components + debs,
        "dependencies": dependencies,
    }


def _depends(reference: str, components: list[Json]) -> Json:
    return {"ref": reference, "dependsOn": [component["bom-ref"] for component in components]}


def _purl(kind: str, name: str, version: str, **qualifiers: str | None) -> str:
    """Return a canonical package URL: a colon stays as it is, and qualifiers are sorted."""
    given = sorted((key, value) for key, value in qualifiers.items() if value)
    query = "&".join(f"{key}={quote(value, safe=':')}" for key, value in given)
    return f"pkg:{kind}/{quote(name)}@{quote(version, safe=':')}" + (query and f"?{query}")


def _component(kind: str, reference: str, name: str) -> Json:
    return {"type": kind, "bom-ref": reference, "name": name}


def _hashes(algorithm: str, value: str) -> list[Json]:
    return [{"alg": algorithm, "content": value}]


def _properties(owner: str = "imgbuild", **values: str) -> list[Json]:
    return [{"name": f"{owner}:{name}", "value": value} for name, value in values.items()]


def _patches(patches: tuple[PatchPin, ...]) -> Json:
    return {
        "patches": [
            {"type": "unofficial", "diff": {"url": f"{quote(patch.name)}#sha256={patch.sha256}"}}
            for patch in patches
            if patch.state == "applied"
        ]
    }


def _repository(subject: str, pin: Pin) -> Json:
    component = _component("library", f"git:{subject}", subject)
    component |= {"version": pin.commit, "hashes": _hashes("SHA-1", pin.commit)}
    component["properties"] = _properties(tree=pin.tree)
    if not is_local(pin.url):
        component["externalReferences"] = [{"type": "vcs", "url": quote(pin.url, safe=":/@%")}]
    if isinstance(pin, TreePin):
        component["properties"] += _properties(result=pin.result)
        component["pedigree"] = _patches(pin.patches)
    if isinstance(pin, SourcePin):
        verbs = {"merged": "", "picked": "pick ", "reverted": "revert "}
        commits = [
            {"uid": merge.commit, "message": f"{verbs[merge.state]}{merge.ref or ''}".strip()}
            for merge in pin.merges
            if merge.state in verbs
        ]
        component["pedigree"]["commits"] = commits
        if pin.package and pin.package.version:
            component["purl"] = _purl("pypi", pin.package.name, pin.package.version)
    return component


def _overlay(name: str, pin: OverlayPin) -> Json:
    return _component("library", f"overlay:{name}", name) | {"pedigree": _patches(pin.patches)}


def _package(kind: str, name: str, pin: FilePin) -> Json:
    return _component("library", f"{kind}:{name}", name) | {
        "version": pin.version,
        "purl": _purl(kind, name, pin.version),
        "hashes": _hashes("SHA-256", pin.sha256),
        "scope": "required" if "run" in pin.groups else "excluded",
    }


def _wheel(name: str, pin: FilePin, patched: PatchedPin | None) -> Json:
    pedigree = {"pedigree": _patches(patched.patches)} if patched else {}
    return _package("pypi", name, pin) | _origin(pin) | pedigree


def _build_wheels(lock: Lock) -> list[Json]:
    """Return the wheels that only builds use. One that two builds share is listed once."""
    own = (pair for wheels in lock.build_wheels.values() for pair in wheels.items())
    return [
        _wheel(name, pin, None) | {"bom-ref": f"build:{pin.file}"}
        for name, pin in dict.fromkeys(own)
    ]


def _reused(lock: Lock, source: str, origins: dict[str, str]) -> list[Json]:
    """Return a source's published wheel and its assembler, and each library with its origin."""
    reuse, package = lock.reuses[source], lock.sources[source].package
    assert package
    wheel = _wheel(package.name, reuse.wheel, None) | {"bom-ref": f"wheel:{source}"}
    wheel |= {"scope": "required", "properties": _properties(built_from=reuse.built_from.commit)}
    tools = [
        _wheel(name, pin, None) | {"bom-ref": f"assembler:{source}:{name}"}
        for name, pin in reuse.assembler.items()
    ]
    references = {"wheel": f"wheel:{source}", "source": f"git:{source}"}
    libraries = [
        _component("file", f"library:{path}", path)
        | {"properties": _properties(origin=references[origin])}
        for path, origin in sorted(origins.items())
    ]
    return [wheel, *tools, *libraries]


def _download(subject: str, pin: DownloadPin) -> Json:
    component = _component("file", f"file:{subject}", subject)
    if crate := re.fullmatch(rf"[^/:]+:{CARGO}(.+?)-(\d+\.\d+\.\d.*)", subject):
        component |= {"type": "library", "name": crate[1], "version": crate[2]}
        component["purl"] = _purl("cargo", crate[1], crate[2])
    return component | {"hashes": _hashes("SHA-256", pin.sha256)} | _origin(pin)


def _origin(pin: Stored) -> Json:
    if not pin.url:
        return {}
    return {
        "externalReferences": [{"type": "distribution", "url": quote(pin.url, safe=":/@%?=&+")}]
    }


def _deb(name: str, pin: FilePin, system: System) -> Json:
    """Return a package with its source, which Grype reads in `upstream` and Trivy in properties."""
    source = re.fullmatch(r"(\S+)(?: \((.+)\))?", system.sources.get(name, ""))
    purl = _purl(
        "deb",
        f"{system.name or 'debian'}/{name}",
        pin.version,
        arch=pin.file.removesuffix(".deb").rpartition("_")[2],
        distro=system.name and system.version and f"{system.name}-{system.version}",
        upstream="@".join(filter(None, source.groups())) if source else None,
    )
    component = _package("deb", name, pin) | {"purl": purl}
    if source:
        values = {"SrcName": source[1], "SrcVersion": source[2] or pin.version}
        component["properties"] = _properties("aquasecurity:trivy", **values)
    return component
