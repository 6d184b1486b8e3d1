"""The two dry runs of a source with `build.reuse`, in which no unit is compiled.

  compare.sh reference SOURCE COMMAND                 notes the inputs at the wheel's commit
  compare.sh ours SOURCE COMMAND [END-OF-PATH]...     compares ours, and leaves the choice

/in/wheel.json describes the wheel. The compile reads the choice in /made/choice.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from . import dry_run, process, targets
from .choice import Choice, Published, choose
from .state import State
from .survey import Survey
from .trial import unpacked_sources

_OUT = Path("/out")
_REFERENCE = Path("/in/reference/inputs.json")


def main(side: str, source: str, command: str, *expected_outputs: str) -> int:
    state = State.create(process.build_environment())
    state.steps.mkdir(exist_ok=True)
    for file in (state.left_out, state.targets, state.own_texts):
        file.write_text("")
    with unpacked_sources(process.build_environment()):
        if side == "ours":
            return _ours(source, command, expected_outputs, state)
        status, _ = dry_run.build(source, command, process.build_environment())
        libraries = {} if status else Survey(state, _OUT).libraries()
        _write("/made/inputs/inputs.json", json.dumps(libraries, sort_keys=True))
    if status:
        _warn(f"the dry run of the wheel's commit failed, so all of {source} is compiled")
    return 0


def _ours(source: str, command: str, expected_outputs: Sequence[str], state: State) -> int:
    environment = process.build_environment()
    wheel = json.loads(Path("/in/wheel.json").read_bytes())
    state.own_texts.write_text("\n".join(wheel["own_texts"]))
    status, shows_error = dry_run.build(source, command, environment)
    if status:
        if shows_error or not dry_run.may_have_failed_for_stubs(state, environment):
            return 1
        _warn(f"the dry run of {source} cannot finish without compiled code, so all is compiled")
        _leave(Choice([], {}, []), {})
        return 0

    survey = Survey(state, _OUT)
    site = _site_of(survey)
    published = {
        f"{site}/{path}": Published(
            **library | {"needs": [f"{site}/{n}" for n in library["needs"]]}
        )
        for path, library in wheel["libraries"].items()
    }
    reference = json.loads(_REFERENCE.read_bytes()) if _REFERENCE.exists() else None
    choice = choose(survey, reference, published, wheel["native_targets"])
    for name, reason in choice.compiled.items():
        print(f"imgbuild: note: {source}: to compile: {name.removeprefix(site + '/')}: {reason}")
    _leave(choice, survey.plain_files() if choice.reused else {})

    if not dry_run.lists_expected_outputs(source, expected_outputs, environment):
        return 1
    units = targets.list_units(state.targets, _OUT).splitlines(keepends=True)
    compiled = (row for row in units if row.partition("\t")[0] not in choice.reused)
    (state.folder / "units").write_text("".join(compiled))
    return targets.main(dry_run.ARCH_RULE, str(state.folder / "units"))


def _site_of(survey: Survey) -> str:
    """Return the folder that the build has installed its wheel into."""
    metadata = min((n for n in survey.digests if n.endswith(".dist-info/METADATA")), key=_depth)
    return str(Path(metadata).parents[1])


def _depth(path: str) -> int:
    return path.count("/")


def _leave(choice: Choice, plain_files: dict[str, str]) -> None:
    """Write the choice for the compile. take.py reads it."""
    notes = {
        "reused": choice.reused,
        "compiled": sorted(choice.compiled),
        "plain_files": plain_files,
    }
    _write("/made/choice/choice.json", json.dumps(notes, sort_keys=True))
    _write("/made/choice/not-needed", "\n".join(choice.not_needed))


def _write(path: str, text: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def _warn(message: str) -> None:
    print(f"imgbuild: warning: SLOWER: {message}")
