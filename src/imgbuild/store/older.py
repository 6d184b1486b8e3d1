"""Opens the records that released versions of imgbuild wrote in another form.

A field that was only added needs nothing here, since the record's model gives it a default.
The kind "scores" is not read: it holds the numbers of failed gates, which are no baselines.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from imgbuild.core.hashing import sha256
from imgbuild.store.records import Durable

# The second release's built-in probes that still check what the present ones do, by their hashes.
_RELEASED_PROBES = {
    "gates/capability.py": "e0d085462e0edeef4555387b7aac8b2bed8edf8f513574f2413e6d4087b27ce3",
    "gates/command.py": "c9406bfb5d057cf261889a75b49a0e93962d8daff2b7f67c7b29dc11d9773a1e",
    "gates/jit.py": "1d1286d1311c34312413f19f960d18099bd930f87331ee0d049daf8dc797f099",
    "gates/triton_kernel.py": "3e8be05cc2a121f945b5b2993074bfc352f421a43b6efcdb8cee116368edfb22",
    "gates/vllm_kernels.py": "6066a57c91d81372b59e93d2d4989a4e69b231e544a0a6950aa6e474baf202c6",
    "gates/vllm_registry.py": "52a8ced10d87a44239e77febe1802a84123e1242178c32ada6702e72a096636f",
}


def tag_history(record: dict[str, Any]) -> dict[str, Any]:
    """Add the serial numbers, which the first release did not record."""
    count = len(record["identities"])
    return {"serials": list(range(count)), "latest": count - 1} | record


def last_build(record: dict[str, Any]) -> dict[str, Any]:
    """Leave out the settings of a record with no build key, since they have other names."""
    return record if record.get("key") else record | {"key": None, "facts": {}}


def may_lack_a_verdict(setups: Collection[str | None] | None, *, is_optional: bool) -> bool:
    """Return whether a released version may have accepted a gate, and recorded no verdict for it.

    `setups` has the setup of each of the image's verdicts, and is None if it has no record. The
    first release recorded no verdicts. The second recorded no setups, and nothing for an optional
    gate that did not run.
    """
    return setups is None or (is_optional and bool(setups) and not any(setups))


def is_released_probe(name: str, content: bytes) -> bool:
    """Return whether a workspace's file is an unchanged copy of a released built-in probe.

    Such a copy differs from today's probe, but it is no change of the user's, so it does not
    outdate a verdict of that release.
    """
    return _RELEASED_PROBES.get(name) == sha256(content)


def jit_key(label: str, identity: str, length: int) -> str:
    """Return the JIT key of an image with this label.

    A released version's label is shorter and left out most sources, so its image shares no cache.
    """
    return label if len(label) == length else identity[:length]


@dataclass(frozen=True)
class Deployments:
    """The first release kept one history of a tag for all nodes, and not one for each."""

    nodes: tuple[str, ...] = ()
    identities: tuple[str, ...] = ()


DEPLOYMENTS = Durable("deployments", Deployments)
