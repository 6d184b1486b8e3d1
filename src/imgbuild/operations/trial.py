"""`try`: a variation of a release, built and gated under a scratch tag."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from imgbuild.core.errors import BadInput, did_you_mean
from imgbuild.pipeline.assemble import Options
from imgbuild.pipeline.build import build_candidate, lock_for_build
from imgbuild.pipeline.gate import Outcome, run_gates
from imgbuild.pipeline.task import Task
from imgbuild.recipe import variation
from imgbuild.recipe.load import Trial
from imgbuild.recipe.patch import Patch
from imgbuild.recipe.variation import Data


def try_variation(
    task: Task,
    working_trees: Mapping[str, Path],
    without: Sequence[str],
    only: Sequence[str],
    options: Options,
) -> tuple[Task, Outcome]:
    """Build and gate a trial. Return the trial's own task, and its outcome.

    `working_trees` replace some sources, `without` names patches and merges to leave out, and
    `only` limits the gates.
    """
    sources = task.release.sources
    for name in working_trees:
        if name not in sources:
            advice = did_you_mean(name, sources)
            raise BadInput(f"{task.recipe.name} has no source '{name}'", advice)
        if origin := sources[name].from_:
            raise BadInput(f"{name} has the tree of {origin}", f"Give --source {origin}=DIR.")
    data = variation.data_of(task.release)
    changes = [f"{name} from a working tree" for name in working_trees]
    changes += [f"without {_leave_out(data, change)}" for change in dict.fromkeys(without)]
    trial = Trial("try", "; ".join(changes) or "as the release stands", working_trees)
    task = replace(task, recipe=variation.varied(task.recipe, data, trial))
    with task.writing_candidate():
        rendering = task.render(lock_for_build(task))
        image = build_candidate(task, rendering, options)
        lock = rendering.plan.lock
        outcome = run_gates(task, lock, image, reuse=True, only=only)
    return task, outcome


class _Match(NamedTuple):
    """A patch or merge that `--without` may mean, and the list that it is in."""

    name: str
    exact_name: str
    """With a patch's path, which tells it from others of its name."""
    entry: Data
    entries: list[Data]


def _leave_out(data: Data, change: str) -> str:
    """Take one merge, or each listing of one patch, out of a release. Return its full name."""
    known = []
    matches = []
    for path, entries in variation.leaves(data):
        for entry in entries if (kind := variation.kind_of_list(path)) else ():
            owner = variation.owner_of(path)
            name = variation.name_of(str(kind), entry)
            full = f"{owner}{name}" if name.startswith("#") else f"{owner}:{name}"
            known.append(full)
            if change in (name, full) or _is_other_name(change.removeprefix(f"{owner}:"), entry):
                exact = f"{owner}:{entry['file']}" if kind == "patch" else full
                matches.append(_Match(full, exact, entry, entries))
    matches = [match for match in matches if match.exact_name == change] or matches
    exact_names = dict.fromkeys(match.exact_name for match in matches)
    if len(exact_names) > 1:
        raise BadInput(f"'{change}' could be {' or '.join(exact_names)}", "Give one of those.")
    # Merges of one name may come from different repositories.
    if len(matches) > 1 and "file" not in matches[0].entry:
        advice = "Give the 'commit' that one of them has in the release."
        raise BadInput(f"the release has {len(matches)} merges '{matches[0].name}'", advice)
    if not matches:
        advice = did_you_mean(change, known)
        raise BadInput(f"the release has no patch or merge '{change}'", advice)
    for match in matches:
        match.entries.remove(match.entry)
    return matches[0].name


def _is_other_name(change: str, entry: Data) -> bool:
    """Return whether `change` is the end of a patch's path, or a merge's number or short hash."""
    if "file" in entry:
        return Patch(**entry).goes_by(change)
    if change == str(entry.get("pr")):
        return True
    is_hash = re.fullmatch(r"[0-9a-f]{7,40}", change)
    return bool(is_hash and entry.get("commit", "").startswith(change))
