"""The two dry runs of a source with `build.reuse`, in which no unit is compiled.

  compare.sh reference SOURCE COMMAND                 notes the inputs at the wheel's commit
  compare.sh ours SOURCE COMMAND [END-OF-PATH]...     compares ours, and leaves the choice

/in/wheel.json describes the wheel. The compile reads the choice in /made/choice.
"""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from . import dry_run, process, targets
from .choice import Choice, Published, choose
from .state import State
from .survey import Survey, survey_build
from .trial import unpacked_sources

_OUT = Path("/out")
_REFERENCE = Path("/in/reference/inputs.json")


def main(side: str, source: str, command: str, *expected_outputs: str) -> int:
    environment = process.build_environment()
    state = State.create(environment)
    wheel = json.loads(Path("/in/wheel.json").read_bytes()) if side == "ours" else {}
    state.own_texts.write_text("\n".join(wheel.get("own_texts", ())))
    shows_error = False

    with ExitStack() as sources:

        def build() -> bool:
            nonlocal shows_error
            sources.close()
            sources.enter_context(unpacked_sources(environment))
            status, shows_error = dry_run.build(source, command, environment)
            return status == 0

        survey = survey_build(state, _OUT, build)
        if side == "reference":
            libraries = survey.libraries() if survey else {}
            _write("/made/inputs/inputs.json", json.dumps(libraries, sort_keys=True))
        elif survey:
            return _choose(source, survey, wheel, expected_outputs, state)
        elif shows_error or not dry_run.may_have_failed_for_stubs(state, environment):
            return 1
        else:
            _leave(Choice([], {}, []), {})
    if not survey:
        whose = "the wheel's commit" if side == "reference" else source
        problem = f"the dry run of {whose} cannot finish, so all of {source} is compiled"
        print(f"imgbuild: warning: SLOWER: {problem}")
    return 0


def _choose(
    source: str, survey: Survey, wheel: Any, expected_outputs: Sequence[str], state: State
) -> int:
    """Leave the choice, and check the outputs and the code of what will be compiled."""
    environment = process.build_environment()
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
    notes = {"reused": choice.reused, "plain_files": plain_files}
    _write("/made/choice/choice.json", json.dumps(notes, sort_keys=True))
    _write("/made/choice/not-needed", "\n".join(choice.not_needed))


def _write(path: str, text: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
