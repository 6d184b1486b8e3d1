"""python -m scripts.rehearsal.serve HOME [COMMAND [OPTION]...]

Builds the release twice: as it is, and with a patch that corrupts the model's arithmetic.
"""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts.rehearsal.serve.inputs import make_workspace, say

RELEASE = "serve"
TAG = f"localhost/rehearsal:{RELEASE}"


@dataclass(frozen=True)
class Build:
    status: int
    report: dict[str, Any]
    log: str

    @property
    def blocking(self) -> dict[str, str]:
        """The state of each gate that holds back the tag."""
        return {gate["gate"]: gate["state"] for gate in self.report["gates"] if gate["blocking"]}

    @property
    def serving(self) -> dict[str, Any]:
        gates: list[dict[str, Any]] = self.report["gates"]
        return next(gate for gate in gates if gate["gate"] == "serving")


def build(workspace: Path) -> Build:
    command = ["imgbuild", "-C", str(workspace), "build", RELEASE, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    report = json.loads(done.stdout or "{}")
    if "gates" not in report:
        say(f"the build stopped before its gates:\n{done.stdout}")
        sys.exit(done.returncode or 1)
    for gate in report["gates"]:
        note = " (from the receipt)" if gate["reused"] else ""
        print(f"{gate['state']:8}{gate['gate']:15}{gate['detail']}{note}")
    print(f"identity {report['identity']}", flush=True)
    logs = workspace.glob(f".imgbuild/{RELEASE}/logs/*-build.log")
    return Build(done.returncode, report, max(logs).read_text(errors="replace"))


def tagged_images() -> dict[str, str]:
    """The image ID behind each of the release's tags, as the engine has them."""
    command = ["docker", "image", "ls", "--format", "{{.Repository}}:{{.Tag}} {{.ID}}", f"{TAG}*"]
    rows = map(str.split, subprocess.check_output(command, text=True).splitlines())
    return {tag: image for tag, image in rows if tag != f"{TAG}-candidate"}


def expect(holds: bool, claim: str) -> None:
    if not holds:
        sys.exit(f"rehearse: error: expected that {claim}")
    say(f"ok: {claim}")


def check_sound_build(workspace: Path) -> None:
    result = build(workspace)
    expect(result.serving["state"] == "pass", "the serving gate passes")
    expect(result.status == 0, "the build ends with status 0")
    tags = tagged_images()
    immutable = f"{TAG}-{result.report['identity'][:12]}"
    expect(TAG in tags and tags[TAG] == tags.get(immutable), f"{TAG} is {immutable}")


def check_corrupt_build(workspace: Path) -> None:
    say("building again, with a patch that corrupts the model's arithmetic")
    before = tagged_images()
    shutil.copy(workspace / "versions/corrupt.yaml", workspace / f"versions/{RELEASE}.yaml")
    result = build(workspace)
    reused = ("[vllm.native] cached", "[vllm.unpack]")  # From BuildKit's cache, or from the store.
    expect(any(line in result.log for line in reused), "the patch compiles nothing")
    expect(result.blocking == {"serving": "fail"}, "the serving gate fails, and no other")
    # A server that crashes fails the gate too, but says nothing about the arithmetic.
    detail = result.serving["detail"]
    expect("does not match" in detail or "collapses" in detail, "it fails on the model's answers")
    expect(result.status == 1, "the build ends with status 1")
    expect(tagged_images() == before, "no tag is added or moved")


def main(home: Path, arguments: list[str]) -> int:
    workspace = make_workspace(home)
    if arguments:
        return subprocess.call(["imgbuild", "-C", workspace, arguments[0], RELEASE, *arguments[1:]])
    check_sound_build(workspace)
    check_corrupt_build(workspace)
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
